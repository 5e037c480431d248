"""The URL state of the Study page, which covers all datasets."""

from dashboard.ui.state.url import UrlState, url_field

NO_GROUPING = "Run name"


class StudyState(UrlState):
    metrics: list[str] | None = url_field("metrics", default=None)
    group_by: str = url_field("group_by", default=NO_GROUPING)
    tag_columns: list[str] = url_field("columns", default=[])
    methods: list[str] = url_field("methods", default=[])
    trend: str = url_field("along", default="")
    trend_metric: str = url_field("trend_metric", default="Rank 1")
    gap_dataset: str = url_field("gap_dataset", default="")
    gap_metric: str = url_field("gap_metric", default="Rank 1")
