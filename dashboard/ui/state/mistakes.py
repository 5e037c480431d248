"""The URL state of the Mistakes page."""

from dashboard.ui.state.url import UrlState, url_field


class MistakesState(UrlState):
    run_name: str = url_field("failing", default="", per_dataset=True)
    column_name: str = url_field("slice", default="", per_dataset=True)
    page: int = url_field("slice_page", default=1, per_dataset=True)
    corruption: str = url_field("corruption", default="")
