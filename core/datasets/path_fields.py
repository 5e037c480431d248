"""The directory levels and file name fields of image paths: which are unused, and the pattern that would use them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, zip_longest
from posixpath import dirname
from string.templatelib import Template

from core.datasets.labels import find_grouping_conflict, normalize_label
from core.datasets.layouts.pattern import PatternLayout, get_layout_option, parse_role
from core.datasets.listing import IMAGE_SUFFIX
from core.datasets.unused_parts import UnusedPart, check_unused_parts, infer_grouping, is_determined_by
from core.errors import Option, UserError

_DATE = r"(?:19|20)\d\d-[01]\d-[0-3]\d|[0-3]\d[-.][0-3]\d[-.]20\d\d(?!\d)"
_DATE_TIME = rf"(?:{_DATE})(?:(?:[T_ -]| at )[0-2]\d[-.:_][0-5]\d(?:[-.:_][0-5]\d)?)?"
_CONFIDENCE = r"(?<=[-_ ])(?:conf|score)?(?:0\.\d{2,}|1\.0+)(?![^-_ ])"
_NAME_FIELD = re.compile(rf"({_DATE_TIME}|{_CONFIDENCE}|\A-\d+|[^-_. @#+,;=~\[\]]+)")
_COUNTER_PREFIX = re.compile(r"|\(|f|frame|im|img|image|shot|photo|pic|crop|dsc\w?|pxl|rgb", re.IGNORECASE)
_CAMERA_PREFIX = re.compile(r"c|cam|camera|view", re.IGNORECASE)
_MAX_SAMPLE_SIZE = 5_000
_MAX_PROPOSAL_SAMPLE_SIZE = 50_000
_MAX_FIELD_COUNT = 10


@dataclass(frozen=True, eq=False)
class PathField:
    """`index` counts from 0, or from -1 at the end of a file name. `values` has "" where a path lacks the field.

    template: the field's text in a pattern, with `{}` for the label. It has more if this is part of a field.
    """

    is_directory: bool
    index: int
    values: Sequence[str]
    template: str = "{}"

    @property
    def description(self) -> str:
        if self.is_directory:
            return f"Directory level {self.index + 1}"
        position = self.index + 1 if self.index >= 0 else f"{-self.index} from the end"
        return f"Field {position} of the file name"

    @property
    def prefix(self) -> str | None:
        """The text before the number in every value that has one, such as `cam` in `cam2`; None if it varies."""
        prefixes = {prefix for value in set(self.values) if (prefix := value.rstrip("0123456789)")) != value}
        return prefixes.pop() if len(prefixes) == 1 else None

    def split_numbers(self) -> list[PathField]:
        """Divide a field such as `k1f0001` into `k1` and `f0001`, if all values have the same letters.

        If the values are different letters before one number, as in `a01` and `b02`, return only the letters.
        """
        shapes = {tuple(re.split(r"\d+", value)) for value in set(self.values)}
        if len(shapes) > 1 and all(shape[0].isalpha() and shape[1:] == ("",) for shape in shapes):
            return [replace(self, values=[value.rstrip("0123456789") for value in self.values], template="{}*")]
        if len(shapes) > 1 or len(letters := shapes.pop()) < 3 or not all(map(str.isalpha, letters[1:-1])):
            return []
        columns = zip(*(re.findall(r"\D*\d+", value) for value in self.values), strict=True)
        templates = (
            "".join(text + ("{}" if i == number else "*") for i, text in enumerate(letters[:-1])) + letters[-1]
            for number in range(len(letters) - 1)
        )
        return [replace(self, values=v, template=template) for v, template in zip(columns, templates, strict=True)]


def split_path_fields(paths: Sequence[str]) -> list[PathField]:
    """Return the fields in path order. If the file names have different field counts, count from both ends."""
    components = [IMAGE_SUFFIX.sub("", path).split("/") for path in paths]
    normalize = cache(lambda text: normalize_label(text).casefold())
    names = [list(map(normalize, _NAME_FIELD.findall(parts[-1]))) for parts in components]
    directories = (map(normalize, parts[:-1]) for parts in components)
    fields = [PathField(True, *item) for item in enumerate(zip_longest(*directories, fillvalue=""))]
    fields += [PathField(False, *item) for item in enumerate(zip_longest(*names, fillvalue=""))][:_MAX_FIELD_COUNT]
    if len(set(map(len, names))) > 1:
        columns = list(zip_longest(*map(reversed, names), fillvalue=""))[:2]
        fields += [PathField(False, -number, values) for number, values in enumerate(columns, 1)][::-1]
    return fields


def check_path_fields(
    name: str,
    paths: Sequence[str],
    person_ids: Sequence[str],
    known: Mapping[str, Sequence[str]],
    fixes: Mapping[str, Sequence[str | Template]],
    *,
    has_identity_directories: bool = False,
    accepts_pattern: bool = True,
) -> None:
    """Pass the fields of `paths` to `check_unused_parts`, and add a proposed pattern to its error.

    has_identity_directories: the paths gave the labels, so a subgroup of an identity's images is a tracklet.
    """
    rows = _sample_identities(person_ids)
    paths, person_ids = [paths[row] for row in rows], [person_ids[row] for row in rows]
    known = {key: [column[row] for row in rows] for key, column in known.items()}
    fields = split_path_fields(paths)
    for field, part in _iter_parts(name, fields, paths, person_ids, known, has_identity_directories):
        part_fixes = dict(fixes)
        if accepts_pattern and (label := infer_grouping(part, person_ids, known)):
            assigned = _find_known_fields([f for f in fields if f is not field], {"person": person_ids, **known})
            role = "camera" if _CAMERA_PREFIX.fullmatch(field.prefix or "") else label
            assigned[role] = field
            if role == "camera" and "person" in assigned and len(set(field.values)) > len(set(person_ids)):
                assigned["person"], assigned["camera"] = field, assigned["person"]
            is_complete = "person" in assigned or not has_identity_directories
            part_fixes[label] = [_format_pattern_fix(paths, fields, assigned if is_complete else {})]
        check_unused_parts([replace(part, fixes=part_fixes)], person_ids, known)


def propose_pattern(paths: Sequence[str]) -> Template:
    """Return a fix with the most plausible pattern for paths that match no layout. The user must confirm it."""
    paths = paths[:: len(paths) // _MAX_PROPOSAL_SAMPLE_SIZE + 1]
    fields, candidates = split_path_fields(paths), []
    assigned: dict[str, PathField] = {}
    for field in fields:
        if not 1 < len(distinct_values := set(field.values)) < len(paths) or "" in distinct_values:
            continue
        if all(map(parse_role, distinct_values)):
            assigned.setdefault("role", field)
        elif _CAMERA_PREFIX.fullmatch(field.prefix or ""):
            assigned.setdefault("camera", field)
        else:
            candidates.append(field)
    if candidates:
        assigned["person"] = max(candidates[:-1] or candidates, key=lambda field: len(set(field.values)))
    return _format_pattern_fix(paths, fields, assigned if candidates else {})


def _iter_parts(
    name: str,
    fields: Sequence[PathField],
    paths: Sequence[str],
    person_ids: Sequence[str],
    known: Mapping[str, Sequence[str]],
    has_identity_directories: bool,
) -> Iterator[tuple[PathField, UnusedPart]]:
    has_cameras, scopes = len(set(known.get("camera", ()))) > 1, list(zip(person_ids, *known.values(), strict=True))
    numbers = [part for field in fields for part in field.split_numbers() if not has_cameras or part.prefix == "t"]
    for field in chain(_omit_counters(numbers, paths, person_ids), _omit_counters(fields, paths, person_ids)):
        is_role = all(map(parse_role, set(field.values)))
        if has_identity_directories or is_role or not is_determined_by(field.values, scopes):
            example = next((path for path, value in zip(paths, field.values, strict=True) if value), "")
            description = f"{field.description} in {name}, as in {example},"
            prefix = "track" if field.prefix == "t" else field.prefix or ""
            yield field, UnusedPart(description, {}, field.values, prefix, has_identity_directories)


def _sample_identities(person_ids: Sequence[str]) -> Sequence[int]:
    """Return all rows of evenly spaced identities, which bounds the time for a large dataset."""
    if len(person_ids) <= _MAX_SAMPLE_SIZE:
        return range(len(person_ids))
    identities = list(dict.fromkeys(person_ids))
    selected = set(identities[:: max(1, min(len(person_ids) // _MAX_SAMPLE_SIZE, len(identities) // 20))])
    return [row for row, person_id in enumerate(person_ids) if person_id in selected]


def _omit_counters(fields: Sequence[PathField], paths: Sequence[str], person_ids: Sequence[str]) -> Iterator[PathField]:
    """Omit shot and frame counters and their prefixes, and yield the fields that are not bare numbers first."""
    varying = [field for field in fields if not is_determined_by(field.values, person_ids)]
    directories = list(zip(person_ids, map(dirname, paths), strict=True))
    for field in sorted(fields, key=lambda field: (not field.is_directory, field.prefix == "")):
        if not field.is_directory:
            if all(len(value) > 1 and _COUNTER_PREFIX.fullmatch(value) for value in set(field.values)):
                continue
            prefix = "" if all(len(value) < 2 for value in field.values) else field.prefix
            is_last = field is (varying or fields)[-1] or field.index >= 0 > fields[-1].index
            restarts = is_last and prefix is not None and _COUNTER_PREFIX.fullmatch(prefix)
            pairs = Counter(zip(directories if restarts else person_ids, field.values, strict=True))
            is_unique = all(count == 1 for (_, value), count in pairs.items() if value)
            if prefix is not None and is_unique and not all(map(parse_role, set(field.values))):
                continue
        yield field


def _find_known_fields(fields: Sequence[PathField], labels: Mapping[str, Sequence[str]]) -> dict[str, PathField]:
    """Find the first field that groups the images exactly as each of `labels` does."""
    assigned: dict[str, PathField] = {}
    for label, column in labels.items():
        eligible = (field for field in fields if label != "role" or all(map(parse_role, set(field.values))))
        matches = (field for field in eligible if field not in assigned.values() and _is_same_grouping(field, column))
        if len(set(column)) > 1 and (match := next(matches, None)):
            assigned[label] = match
    return assigned


def _is_same_grouping(field: PathField, labels: Sequence[str]) -> bool:
    return find_grouping_conflict(field.values, labels) is None


def _format_pattern_fix(paths: Sequence[str], fields: Sequence[PathField], assigned: dict[str, PathField]) -> Template:
    """Propose the pattern of `assigned` if it reads every path as intended, and otherwise explain the syntax."""
    if "person" in assigned:  # a proposal must not leave a relevant field unused either
        person_ids, known = assigned["person"].values, {k: f.values for k, f in assigned.items() if k != "person"}
        for field, part in _iter_parts("", fields, paths, person_ids, known, has_identity_directories=False):
            is_free = all((field.is_directory, field.index) != (f.is_directory, f.index) for f in assigned.values())
            if is_free and (label := infer_grouping(part, person_ids, known)):
                assigned[label], known[label] = field, field.values
    if assigned and _is_valid_pattern(pattern := _format_pattern(paths[0], assigned), paths, assigned):
        return t"Set {get_layout_option(pattern)} if that describes the paths."
    example = "{camera}/{person}_*.jpg"
    return t"Describe the paths with {Option('pattern')}, as in '{example}'."


def _format_pattern(path: str, assigned: Mapping[str, PathField]) -> str:
    *directories, file_name = IMAGE_SUFFIX.sub("", path).split("/")
    tokens = {
        (field.is_directory, field.index): field.template.replace("{}", f"{{{label}}}")
        for label, field in assigned.items()
    }
    components = [tokens.get((True, index), "*") for index in range(len(directories))]
    separators = _NAME_FIELD.split(file_name)[::2]
    names = [
        tokens.get((False, i), tokens.get((False, i + 1 - len(separators)), "*")) for i in range(len(separators) - 1)
    ]
    while names[-2:] == ["*", "*"]:
        del names[-1], separators[-2]
    while names[:2] == ["*", "*"] and any(index < 0 for _, index in tokens):
        del names[0], separators[1]
    return "/".join([*components, "".join(a + b for a, b in zip(separators, [*names, ""], strict=True))])


def _is_valid_pattern(pattern: str, paths: Sequence[str], assigned: Mapping[str, PathField]) -> bool:
    try:
        listing = PatternLayout(pattern).parse_names(paths)
    except UserError:
        return False
    if listing is None:
        return False
    columns = {"person": listing.person_ids, "camera": listing.cameras, **listing.columns}
    return assigned.keys() <= columns.keys() and all(
        _is_same_grouping(field, [value.casefold() for value in columns[label]]) for label, field in assigned.items()
    )
