"""Normalization and comparison of person IDs, camera labels and option names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from decimal import Decimal

UNKNOWN = "unknown"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_INTEGER = re.compile(r"(-?)0*([0-9]+)(?:[.,]00?|\.0{4,})?")
_GROUPED_INTEGER = re.compile(r"[1-9][0-9]{0,2}(?:[, '][0-9]{3})+")
_SCIENTIFIC_NOTATION = re.compile(r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,2}")


def normalize_label(text: str) -> str:
    """Canonicalize integers (`007`, `7.0` and `7.00e+00` become `7`), and the spaces and Unicode form of other text."""
    folded = " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).split())
    if _GROUPED_INTEGER.fullmatch(folded):
        return re.sub("[, ']", "", folded)
    if _SCIENTIFIC_NOTATION.fullmatch(folded) and (value := Decimal(folded.replace(",", "."))) == int(value):
        return str(int(value))
    match = _INTEGER.fullmatch(folded)
    return match[1] + match[2] if match else folded


def is_unknown_person(person_id: str) -> bool:
    """Whether the label marks an unidentified person. Images that share it may show different identities."""
    return person_id.casefold() == UNKNOWN


def normalize_keyword(text: str) -> str:
    """Casefold, and remove whitespace and punctuation."""
    return re.sub(r"[\W_]", "", text.casefold())


def split_words(text: str) -> list[str]:
    """Return the lowercase words of a name such as `isQuery` or `train_set2`."""
    return [word.lower() for word in _WORD.findall(text)]


def resolve_name(text: str, names: Collection[str]) -> str | None:
    """Return the name that equals `text` as a keyword, or else the only name with that prefix."""
    prefix = normalize_keyword(text)
    matches = {keyword: name for name in names if (keyword := normalize_keyword(name)).startswith(prefix)}
    return matches.get(prefix) or (matches.popitem()[1] if len(matches) == 1 else None)


def make_natural_key(label: str) -> list[tuple[int, str]]:
    """Return a sort key that orders `cam2` before `cam10`."""
    return [(len(token) if token.isdigit() else 0, token) for token in re.split(r"([0-9]+)", label)]


def find_grouping_conflict(left: Iterable[Hashable], right: Iterable[Hashable]) -> tuple[int, int] | None:
    """Return the first two indices whose labels are equal in one sequence but differ in the other."""
    first_occurrences: tuple[dict, dict] = {}, {}
    for index, pair in enumerate(zip(left, right, strict=True)):
        for label, occurrences in zip(pair, first_occurrences, strict=True):
            first_index, first_pair = occurrences.setdefault(label, (index, pair))
            if first_pair != pair:
                return first_index, index
    return None


def merge_letter_cases(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Map labels such as `Anna` and `anna` to their most frequent spelling. Return the labels and any warning."""
    spellings: dict[str, str] = {}
    notes = []
    counts = Counter(labels)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        canonical = spellings.setdefault(label.casefold(), label)
        if canonical != label:
            notes = [f"Labels that differ only in letter case, such as '{canonical}' and '{label}', are merged."]
    return [spellings[label.casefold()] for label in labels] if notes else list(labels), notes
