"""The layout of a user's path template, such as `{role}/*/{person}_c{camera}_*.jpg`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from core.datasets.labels import split_words
from core.datasets.layouts.base import Labels, Layout
from core.datasets.listing import IMAGE_SUFFIX, ROLE_ALIASES, Listing
from core.errors import Option, UserError

FIELDS = ("person", "camera", "tracklet", "outfit", "role")
_MAX_WILDCARDS_PER_COMPONENT = 12
_TOKEN = re.compile(r"(\{[^{}/]*\}|\*\*/|\*+)")


def is_pattern(layout: str | None) -> bool:
    """Wherever a layout's key is accepted, so is a path template. Only a template has braces."""
    return layout is not None and "{" in layout


def get_layout_option(layout: str, with_value: bool = True) -> Option:
    """Return the option through which the user set `layout`."""
    name, value = ("pattern", f"'{layout}'") if is_pattern(layout) else ("layout", layout)
    return Option(name, value if with_value else None)


class PatternLayout(Layout):
    """Matches the end of a path. A repeated field joins its distinct values, as CUHK03's person IDs require."""

    def __init__(self, template: str) -> None:
        self.name, self.key = f"pattern {template}", template
        path = template.replace("\\", "/").removeprefix("./").lstrip("/")
        stem = IMAGE_SUFFIX.sub("", path).removesuffix(".*")
        self.fields = [token[1:-1] for token in _TOKEN.findall(stem) if token[0] == "{"]
        if set(self.fields) - set(FIELDS) or re.search("[{}]", _TOKEN.sub("", stem)):
            fields = ", ".join(f"{{{field}}}" for field in FIELDS)
            raise UserError(t"{get_layout_option(template)} has an invalid field.", f"Use * and the fields {fields}.")
        if re.search(r"[}*]\{|\}\*(?!$)", stem.replace("}*/", "}/")):
            cause = t"{get_layout_option(template)} does not say where one of its fields starts or ends."
            raise UserError(cause, "Put the separating text, such as _, between a field and the next field or *.")
        if any(len(_TOKEN.findall(component)) > _MAX_WILDCARDS_PER_COMPONENT for component in stem.split("/")):
            cause = t"{Option('pattern')} has more than {_MAX_WILDCARDS_PER_COMPONENT} fields and * in one name."
            raise UserError(cause, "Cover adjacent fields with one *.")
        regex = "".join(_translate_token(token, index, stem) for index, token in enumerate(_TOKEN.split(stem)))
        extension = IMAGE_SUFFIX.search(path)
        self.name_patterns = (regex,)  # a result's names may lack the extension, or have another
        self.patterns = (rf"(?=.*{re.escape(extension[0])}\Z){regex}",) if extension else (regex,)

    def derive_labels(self, labels: Labels) -> Labels:
        groups = [(group.rstrip("0123456789"), value) for group, value in labels.items()]
        derived = {field: "-".join(dict.fromkeys(v for name, v in groups if name == field)) for field in self.fields}
        if "role" in derived:
            derived["role"] = parse_role(derived["role"])
        return derived

    def find_listings(self, sorted_paths: Sequence[str]) -> list[Listing]:
        if "person" not in self.fields:
            raise UserError(t"{get_layout_option(self.key)} has no person field.", "Add {person} to it.")
        return super().find_listings(sorted_paths)

    def _extract_labels(self, match: re.Match[str]) -> Labels:
        labels = super()._extract_labels(match)
        return {} if labels.get("role") == "" else labels

    def _has_any_match(self, sorted_paths: Sequence[str]) -> bool:
        return True  # a sample could miss a small part of a large directory

    def _is_dataset_root(self, root: str, sorted_paths: Sequence[str], rows: Sequence[Labels]) -> bool:
        return True

    def _build_listing(self, root: str, paths: Sequence[str], rows: Sequence[Labels]) -> Listing:
        listing = super()._build_listing(root, paths, rows)
        if "query" not in (roles := listing.columns.get("role", ())):
            return listing
        return replace(listing, columns={**listing.columns, "role": [r.replace("test", "gallery") for r in roles]})


def parse_role(text: str) -> str:
    """Return the role that a name such as `probe`, `q` or `gallery_images` states, or "" if it states none or two."""
    if role := (ROLE_ALIASES | {"q": "query", "g": "gallery"}).get(text.casefold()):
        return role
    roles = {ROLE_ALIASES[word] for word in split_words(text) if word in ROLE_ALIASES}
    roles = roles - {"test"} or roles  # `test_query` holds queries
    return roles.pop() if len(roles) == 1 else ""


def _translate_token(token: str, index: int, stem: str) -> str:
    if token.startswith("{"):  # before a *, as in `c{camera}*`, a field is one run of digits or of letters
        value = r"(?:-?\d++|[^\W\d_]++)" if f"{token}*" in stem else "[^/]+?"
        if after_wildcard := re.search(rf"\*([-_. ]){re.escape(token)}(?:/|\Z)", stem):  # the last field of a name
            value = f"[^/{re.escape(after_wildcard[1])}]+?"
        return f"(?P<{token[1:-1]}{index}>{value})"
    return "(?:[^/]*/)*" if token == "**/" else "[^/]*?" if token.startswith("*") else re.escape(token)
