"""The URL state of the Dataset page."""

from collections.abc import Mapping

from core.audit.issue_keys import get_key_prefix
from dashboard.ui.state.url import UrlState, url_field


def _split_keys(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, text.split("_"))))


class DatasetState(UrlState):
    """accepted_keys: the accepted audit issues of all datasets, as `core.audit.issue_keys` encodes them."""

    run_name: str = url_field("auditor", default="", per_dataset=True)
    issue_kind: str = url_field("audit", default="suspects")
    page: int = url_field("suggestions", default=1, per_dataset=True)
    accepted_keys: tuple[str, ...] = url_field("accepted", default=(), parse=_split_keys, format="_".join)

    def get_accepted_keys(self, dataset_key: str) -> list[str]:
        return [key for key in self.accepted_keys if key.startswith(get_key_prefix(dataset_key))]

    def set_accepted(self, changes: Mapping[str, bool]) -> None:
        is_accepted = dict.fromkeys(self.accepted_keys, True) | dict(changes)
        self.accepted_keys = tuple(key for key, value in is_accepted.items() if value)
