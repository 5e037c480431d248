"""The one check of what a reader left unused: it stops the command if that part could change the metrics."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from string.templatelib import Template
from typing import Literal

from core.datasets.dataset import JUNK
from core.datasets.labels import is_unknown_person, split_words
from core.errors import UserError

type Grouping = Literal["camera", "role", "tracklet"]

ROLE_WORD = re.compile(r"train(?:ing|val)?|test(?:ing)?|val(?:id|idation)?|quer(?:y|ies)|probes?|gallery|database")
_NAME_HINTS: dict[Grouping, re.Pattern[str]] = {
    "role": re.compile(rf"{ROLE_WORD.pattern}|splits?|folds?|partition|subset|role|eval|evaluation|holdout"),
    "tracklet": re.compile(r"track(?:let)?s?|tids?|clips?|seqs?|sequences?"),
}
_IRRELEVANT_NAME = re.compile(
    r"date|time|timestamp|year|frame|shot|width|height|age|score|confidence|quality|blur(?:red|ry)?|occlu(?:ded|sion)"
    r"|truncated|visibility|pose|gender|sex|(?:hand)?bag|backpack|hat|glasses|hair|colou?r|annotator"
)
_EVALUATION_ROLE = re.compile(r"query|probe|gallery", re.IGNORECASE)
_CONFIDENCE = re.compile(r"(?:conf|score)?(?:0\.\d{2,}|1\.0+)")
_NUMBER_WORDS = ("id", "idx", "index", "no", "num", "number")
_DATE = re.compile(r"(?:19|20)\d\d[-/.:]?[01]\d[-/.:]?[0-3]\d.*|[0-3]\d[-/.][0-3]\d[-/.]20\d\d.*")
_MAX_CAMERA_COUNT = 200
_MIN_IDENTITIES_PER_CAMERA = 3
_MIN_VARYING_RATE = 0.25
_MIN_TRACKLET_LENGTH = 1.5
_EFFECTS = {
    "camera": "groups the images as cameras do, and no cameras are known",
    "role": "divides the images as a split does, and no split is known",
    "tracklet": "groups the images as tracklets do, and no tracklets are known",
}


@dataclass(frozen=True, eq=False)
class UnusedPart:
    """A file, directory level, file name field, column or array that its reader did not interpret.

    description: a noun phrase that starts a sentence, such as `The column 'site' of labels.csv`.
    fixes: the sentences that resolve it, by suspected grouping. The key "" holds those that always apply.
    values: one per image, "" if missing. None if the reader already knows that the part changes the metrics.
    name: the heading or array key, if the part has one.
    is_below_identity: whether it lies inside an identity's directory or file names, where any subgroup is a tracklet.
    """

    description: str
    fixes: Mapping[str, Sequence[str | Template]]
    values: Sequence[str] | None = None
    name: str = ""
    is_below_identity: bool = False


def check_unused_parts(
    parts: Iterable[UnusedPart], person_ids: Sequence[str], known: Mapping[str, Sequence[str]]
) -> None:
    """Raise a `UserError` for the first part that could change the metrics.

    known: the `camera`, `role`, `tracklet` and `outfit` labels in use, one per image. Any may be absent or constant.
    """
    for part in parts:
        if part.values is None:
            raise UserError(f"{part.description}.", *part.fixes.get("", ()))
        if grouping := infer_grouping(part, person_ids, known):
            examples = ", ".join(f"'{value}'" for value, _ in Counter(filter(None, part.values)).most_common(3))
            cause = f"{part.description} is not used, but it {_EFFECTS[grouping]}. It has values such as {examples}."
            raise UserError(cause, *part.fixes.get(grouping, ()), *part.fixes.get("", ()))


def infer_grouping(part: UnusedPart, person_ids: Sequence[str], known: Mapping[str, Sequence[str]]) -> Grouping | None:
    """Return the kind of label that `part` resembles and `known` lacks, if any."""
    assert part.values is not None
    ignored_ids = {label for label in set(person_ids) if label == JUNK or is_unknown_person(label)}
    rows = [row for row, value in enumerate(part.values) if value and person_ids[row] not in ignored_ids]
    values, identities = [part.values[row] for row in rows], [person_ids[row] for row in rows]
    distinct_values, words = set(values), split_words(part.name)
    labels = {key: [column[row] for row in rows] for key, column in known.items() if len(set(column)) > 1}
    hints = {grouping for grouping, regex in _NAME_HINTS.items() if any(map(regex.fullmatch, words))}
    if "role" not in labels and "role" in hints and 0 < len(rows) < len(person_ids) and len(distinct_values) == 1:
        return "role"  # a flag that marks one subset
    if len(distinct_values) < 2:
        return None
    if "role" not in labels and len(distinct_values) < len(rows) and ("role" in hints or _are_roles(distinct_values)):
        return "role"
    if is_irrelevant_name(part.name) or any(all(map(r.fullmatch, distinct_values)) for r in (_DATE, _CONFIDENCE)):
        return None
    if any(is_determined_by(values, column) for column in (identities, *labels.values())):
        return None

    pair_counts = Counter(identity for identity, _ in set(zip(identities, values, strict=True)))
    repeated_count = sum(count > 1 for count in Counter(identities).values())
    is_varying = sum(count > 1 for count in pair_counts.values()) >= _MIN_VARYING_RATE * repeated_count
    identities_per_value = pair_counts.total() / len(distinct_values)
    is_shared = identities_per_value >= min(_MIN_IDENTITIES_PER_CAMERA, max(len(pair_counts), 2))
    has_effect = "role" not in labels or pair_counts.total() < len(rows)  # in a given split, only repeats matter
    if "camera" not in labels and is_shared and is_varying and has_effect and len(distinct_values) <= _MAX_CAMERA_COUNT:
        return "tracklet" if "tracklet" in hints and "tracklet" not in labels else "camera"
    if "tracklet" in labels:
        return None
    scopes = list(zip(identities, *labels.values(), strict=True))
    group_count = len(set(zip(scopes, values, strict=True)))
    subdivides = part.is_below_identity and group_count > len(set(scopes))
    is_tracklet = identities_per_value == 1 or subdivides or "tracklet" in hints
    return "tracklet" if is_tracklet and len(rows) >= _MIN_TRACKLET_LENGTH * group_count else None


def is_irrelevant_name(name: str) -> bool:
    """Whether the heading or array key `name` denotes an attribute that no protocol uses."""
    noun = next((word for word in reversed(split_words(name)) if word not in _NUMBER_WORDS), "")
    return _IRRELEVANT_NAME.fullmatch(noun) is not None


def _are_roles(values: set[str]) -> bool:
    if len(values) <= 4 and any(map(_EVALUATION_ROLE.fullmatch, values)):
        return True
    if {value.casefold() for value in values} - {"t", "train"} == {"q", "g"}:
        return True
    return len(values) <= 10 and 2 * sum(any(map(ROLE_WORD.fullmatch, split_words(v))) for v in values) >= len(values)


def is_determined_by(values: Sequence[str], labels: Sequence[Hashable]) -> bool:
    return len(set(zip(labels, values, strict=True))) == len(set(labels))
