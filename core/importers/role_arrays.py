"""Arrays that divide a single feature table into subsets without naming each row's role: flags, indices or a count."""

import re

import numpy as np

from core.arrays import Array
from core.datasets.labels import normalize_keyword
from core.importers.lazy_array import LazyArray

_ROLE = "(train|test|query|queries|probe|gallery|q|g)"
_FLAG_KEY = re.compile(f"(?:is|in)?{_ROLE}(?:mask|flags?)?")
_INDEX_KEY = re.compile(f"{_ROLE}(?:idxs?|inds?|index|indexes|indices|rows)")
_QUERY_COUNT_KEY = re.compile("(?:num|n)(?:query|queries|q)|querycount")
_ROLE_BY_WORD = {"q": "query", "queries": "query", "probe": "query", "g": "gallery"}
_DEFAULT_ROLES = {"query": "gallery", "gallery": "query", "train": "test", "test": "train"}


def read_role_arrays(arrays: list[LazyArray], row_count: int) -> tuple[list[str] | None, list[LazyArray]]:
    """Return each row's role and the arrays that state it, or (None, []) if they state none unambiguously."""
    rows_by_role: dict[str, Array] = {}
    indices_by_role: dict[str, Array] = {}
    used = []
    for array in arrays:
        keyword = normalize_keyword(array.key)
        match = _FLAG_KEY.fullmatch(keyword) or _INDEX_KEY.fullmatch(keyword) or _QUERY_COUNT_KEY.fullmatch(keyword)
        if not match or not array.is_vector or (values := _load_integers(array)) is None:
            continue
        role = _ROLE_BY_WORD.get(match[1], match[1]) if match.groups() else "query"
        if match.re is _QUERY_COUNT_KEY and len(values) == 1 and 0 < values[0] < row_count:
            rows_by_role[role] = np.arange(values[0])  # fast-reid and TransReID put the queries first
        elif match.re is _FLAG_KEY and len(values) == row_count and np.isin(values, (0, 1)).all():
            rows_by_role[role] = np.flatnonzero(values)
        elif match.re is _INDEX_KEY:
            indices_by_role[role] = values
        else:
            continue
        used.append(array)
    if indices_by_role:
        indices = np.concatenate(list(indices_by_role.values()))
        first_index = int(indices.max() == row_count)
        if indices.max() > row_count or (indices.min() < 1 if first_index else indices.min() != 0):
            return None, []
        rows_by_role |= {role: values - first_index for role, values in indices_by_role.items()}
    if not used or len(np.intersect1d(rows_by_role.get("query", []), rows_by_role.get("gallery", []))):
        return None, []
    is_complete = "test" in rows_by_role or rows_by_role.keys() >= {"query", "gallery"}
    stated_roles = [role for role in _DEFAULT_ROLES if role in rows_by_role]
    roles = np.full(row_count, "train" if is_complete else _DEFAULT_ROLES[stated_roles[0]], object)
    for role in reversed(stated_roles):
        roles[rows_by_role[role]] = role
    return roles.tolist(), used


def _load_integers(array: LazyArray) -> Array | None:
    values = np.asarray(array.load()).ravel()
    if values.dtype.kind in "OU":  # a table's column
        texts = np.char.lower(values.astype(str))
        return np.isin(texts, ("true", "1")).astype(int) if np.isin(texts, ("true", "false", "0", "1")).all() else None
    return values.astype(int) if values.size and values.dtype.kind in "biuf" and (values % 1 == 0).all() else None
