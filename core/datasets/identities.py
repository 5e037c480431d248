"""Labels that stand for no single identity, and the plausibility check of a dataset's person IDs."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from core.datasets.dataset import JUNK, Dataset, Trial
from core.datasets.labels import UNKNOWN, is_unknown_person, normalize_keyword, normalize_label
from core.errors import Option, UserError

_PLACEHOLDER = re.compile(r"new(?:whale|individual)|un(?:identified|labell?ed|assigned|k)|unknown[a-z]+|none|others?")
_MIN_DOMINANT_RATE = 0.1
_MIN_DOMINANT_RATIO = 5
_MIN_IDENTITY_COUNT = 8


def replace_unknown_labels(person_ids: Sequence[str], unknown_labels: Collection[str]) -> list[str]:
    """Replace each of `unknown_labels` with `unknown`. They are compared as labels are, ignoring letter case."""
    keys = {normalize_label(label).casefold() for label in unknown_labels}
    replaced = {label for label in set(person_ids) if label.casefold() in keys}
    return [UNKNOWN if label in replaced else label for label in person_ids]


def check_identities(
    name: str,
    person_ids: Sequence[str],
    query_ids: Collection[str],
    unknown_labels: Collection[str] = (),
    gallery_ids: Sequence[str] = (),
) -> None:
    """Reject a single identity, and a query label that appears to mark all unidentified images.

    person_ids: one per image, after `replace_unknown_labels`.
    unknown_labels: if it includes `unknown`, the user has confirmed that every other label is one identity.
    gallery_ids: if given, a label must dominate these. An identity with many queries alone gains no false matches.
    """
    counts = Counter(person_ids)
    counts.pop(JUNK, None)
    if len(counts) == 1:
        raise UserError(
            f"{name} has only one identity, '{next(iter(counts))}', so every match would be correct.",
            "Provide at least two identities, and check that the labels are person IDs.",
        )
    if any(map(is_unknown_person, unknown_labels)):
        return
    person_ids = gallery_ids or person_ids
    ranked = [item for item in Counter(person_ids).most_common() if item[0] != JUNK and not is_unknown_person(item[0])]
    reference_count = ranked[2][1] if len(ranked) >= _MIN_IDENTITY_COUNT else len(person_ids)
    dominant_count = max(_MIN_DOMINANT_RATE * len(person_ids), _MIN_DOMINANT_RATIO * reference_count)
    query_ids = set(query_ids)
    for label, count in ranked:
        if label in query_ids and (count >= dominant_count or _PLACEHOLDER.fullmatch(normalize_keyword(label))):
            images = "gallery images" if gallery_ids else "images"
            raise UserError(
                f"In {name}, the label '{label}' is on {count:,} of {len(person_ids):,} {images}. "
                "If it marks "
                "unidentified individuals, they would count as true matches of each other.",
                t"Set {Option('unknown_labels', label)} if it does.",
                t"Set {Option('unknown_labels', UNKNOWN)} if it is one identity.",
            )


def check_gallery_identities(dataset: Dataset, trial: Trial) -> None:
    """Reject a trial whose gallery has no wrong candidate, such as a random half of two identities."""
    codes = dataset.person_codes[trial.gallery]
    if len(codes := codes[codes >= 0]) and codes.min() == codes.max():
        raise UserError(
            f"The gallery of trial {trial.number} of {dataset.name} has only one identity, so every match is correct.",
            "Test at least two identities. Random halves need three in all.",
        )
