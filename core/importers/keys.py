"""Assignment of a bundle's arrays to the fields of a result, by their keys."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from core.datasets.delimited_text import resolve_column
from core.datasets.labels import normalize_keyword
from core.errors import Option, UserError
from core.importers.bundle import ArrayBundle
from core.importers.hints import ReadOptions, ResultKind
from core.importers.lazy_array import LazyArray

SUBSET_ROLES = ("query", "gallery")
LABEL_FIELDS = {"names": "path", "label": "person", "cam": "camera", "outfit": "outfit", "tracklet": "tracklet"}
"""The fields with one item per image, and the table column that corresponds to each."""
_SUBSET_FIELDS = [f"{role}_{field}" for field in ("f", *LABEL_FIELDS) for role in SUBSET_ROLES]
RESULT_FIELDS = ("matrix", "features", *_SUBSET_FIELDS, *LABEL_FIELDS, "role")

_VALUE_FIELDS = ("matrix", "features", "query_f", "gallery_f")
_FIELD_BY_COLUMN = {column: field for field, column in LABEL_FIELDS.items()} | {"role": "role"}
_KIND_BY_KEY = {
    **dict.fromkeys(["distmat", "dist", "distance", "distances"], ResultKind.DISTANCES),
    **dict.fromkeys(["scores", "similarity", "similarities"], ResultKind.SIMILARITIES),
    "ranks": ResultKind.RANKS,
}
_ROLE_PATTERNS = {"query": "query|queries|probe|q", "gallery": "gallery|test|g"}
_FEATURE_KEY = re.compile("f|features?|feats?|embs?|embeddings?")
_WEAK_ALIASES = {
    "cam": re.compile("cids?|cam(?:era)?s?(?:ids?|names?|labels?|idxs?|index|indices|nums?|list)*"),
    "tracklet": re.compile("track(?:let)?s?(?:ids?|names?|labels?|idxs?|index|indices)*"),
    "role": re.compile("partitions?|(?:data)?(?:split|subset)s?(?:names?|labels?)?"),
}
_FEATURE_KEYS_FIX = t"Select features with {Option('key', 'query_f=KEY')} and {Option('key', 'gallery_f=KEY')}."


def check_keys(keys: Mapping[str, str], bundles: Sequence[ArrayBundle]) -> None:
    for field, key in keys.items():
        if field not in RESULT_FIELDS:
            raise UserError(t"{Option('key')} names the unknown part '{field}'.", f"Use {', '.join(RESULT_FIELDS)}.")
        if not any(key.casefold() in bundle.arrays for bundle in bundles):
            raise UserError(f"{bundles[0].name} has no array named {key}. It contains: {bundles[0].format_arrays()}.")


def find_array(bundle: ArrayBundle, options: ReadOptions, *fields: str) -> LazyArray | None:
    """Return the array of the first of `fields` that exists. A key equal to the field's name beats its aliases."""
    explicit_keys = {key.casefold() for key in (*options.keys.values(), *options.ignored)}
    for field in fields:
        if field in options.keys:
            keys = [options.keys[field].casefold()]
        else:
            keys = [key for key in bundle.arrays if key not in explicit_keys and resolve_field(key) == field]
            if field in keys:
                keys = [field]
            elif field not in _VALUE_FIELDS:
                keys = keys or [key for key in bundle.arrays if resolve_field(key, _resolve_weak_alias) == field]
                keys = [key for key in keys if bundle.arrays[key].is_vector and key not in explicit_keys]
        arrays = [bundle.arrays[key] for key in keys if key in bundle.arrays]
        if len(arrays) > 1:
            fix = t"Select one, as in {Option('key', f'{field}={arrays[0].key}')}."
            raise UserError(f"{bundle.name} has both {arrays[0].key} and {arrays[1].key}.", fix)
        if arrays:
            return arrays[0]
    return None


def find_values(bundle: ArrayBundle, options: ReadOptions) -> tuple[ResultKind, list[LazyArray]]:
    """Find one matrix, one feature table for all images, or separate query and gallery features."""
    kind, explicit_fields = options.kind, set(options.keys) & set(_VALUE_FIELDS)
    if "matrix" in explicit_fields:
        return _attach_kind(bundle, bundle.arrays[options.keys["matrix"].casefold()], kind)

    matrix_keys = [key for key in _KIND_BY_KEY if key in bundle.arrays and not explicit_fields]
    choices = [(_KIND_BY_KEY[key], [bundle.arrays[key]]) for key in matrix_keys]
    queries, gallery, table = (find_array(bundle, options, field) for field in ("query_f", "gallery_f", "features"))
    if queries and gallery and "features" not in explicit_fields:
        choices.append((ResultKind.FEATURES, [queries, gallery]))
    elif table:
        choices.append((ResultKind.FEATURES, [table]))
    elif (unpaired := queries or gallery) and not choices:
        is_test_set = kind is ResultKind.FEATURES and "test" in unpaired.key.casefold()  # all images, not a gallery
        if not is_test_set:
            cause = f"{bundle.name} has the features {unpaired}, but none for the other subset."
            raise UserError(cause, _FEATURE_KEYS_FIX, t"Pass a separate gallery file with {Option('gallery')}.")
    if len(matching := [choice for choice in choices if kind in (None, choice[0])]) == 1:
        return matching[0]
    if len(choices) == 1 and kind and ResultKind.FEATURES not in (kind, choices[0][0]):
        return kind, choices[0][1]
    if choices:
        listing = "; ".join(f"{choice[0]} in {' and '.join(map(str, choice[1]))}" for choice in choices)
        raise UserError(f"{bundle.name} contains {listing}.", t"Select one with {Option('kind')} or {Option('key')}.")
    return _attach_kind(bundle, get_only_matrix(bundle), kind)


def get_only_matrix(bundle: ArrayBundle) -> LazyArray:
    arrays = list(bundle.arrays.values())
    matrices = [array for array in arrays if len(arrays) == 1 or not array.is_vector or array.headings]
    if arrays and all(array.is_vector and resolve_field(array.key) not in (None, *_VALUE_FIELDS) for array in arrays):
        raise UserError(
            f"{bundle.name} has no scores or features, only names or labels: {bundle.format_arrays()}.",
            "Add the file with the scores or features.",
        )
    if len(matrices) != 1:
        cause = f"Cannot determine which array of {bundle.name} to import. It contains: {bundle.format_arrays()}."
        raise UserError(cause, t"Select a matrix with {Option('key', 'KEY')}.", _FEATURE_KEYS_FIX)
    return matrices[0]


def _attach_kind(bundle: ArrayBundle, array: LazyArray, kind: ResultKind | None) -> tuple[ResultKind, list[LazyArray]]:
    kind = kind or _KIND_BY_KEY.get(array.key.casefold())
    if kind is None:
        raise UserError(
            f"{bundle.name} does not specify whether higher is better in {array}.",
            t"Set {Option('kind')} to distances (lower is better), similarities (higher), ranks, indices or features.",
        )
    return kind, [array]


def iter_role_prefixes(key: str) -> Iterator[tuple[str, str]]:
    """Yield each reading of `key` as a subset keyword before or after a stem, as (role, stem)."""
    keyword = normalize_keyword(key)
    for role, role_pattern in _ROLE_PATTERNS.items():
        for pattern in (f"(?:{role_pattern})(.+)", f"(.+?)(?:{role_pattern})"):
            if match := re.fullmatch(pattern, keyword):
                yield role, match[1]


def resolve_field(key: str, resolve_keyword: Callable[[str], str | None] | None = None) -> str | None:
    """Parse a key as a content keyword, with an optional subset keyword: `q_pids`, `featTest`."""
    resolve_keyword = resolve_keyword or _resolve_keyword
    if field := resolve_keyword(normalize_keyword(key)):
        return "features" if field == "f" else field
    for role, stem in iter_role_prefixes(key):
        if (field := resolve_keyword(stem)) and field != "role":
            return f"{role}_{field}"
    return None


def _resolve_keyword(keyword: str) -> str | None:
    if _FEATURE_KEY.fullmatch(keyword):
        return "f"
    return _FIELD_BY_COLUMN.get(resolve_column(keyword) or resolve_column(keyword.removesuffix("s")) or "")


def _resolve_weak_alias(keyword: str) -> str | None:
    """These apply only if no other array has the field: beside `q_camids`, `q_cids` are clothes."""
    return next((field for field, regex in _WEAK_ALIASES.items() if regex.fullmatch(keyword)), None)
