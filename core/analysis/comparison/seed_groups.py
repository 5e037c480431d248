"""Which runs with one value of a tag are training seeds of one method, and which are different methods."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from core.analysis.trends import (
    SEED_NAME,
    Hyperparameter,
    format_hyperparameter_value,
    get_hyperparameters,
    strip_value,
)
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run

_ARCHITECTURE_TAG = re.compile(r"backbone|^arch|encoder", re.IGNORECASE)
_BOOKKEEPING_TAG = re.compile(
    r"(?<![a-z])(?:run|rep|repeat|replicate|fold|id|job|date|time|timestamp|commit|git|host|gpu|device|user|note|url)s?"
    r"(?![a-z])",
    re.IGNORECASE,
)
_MEASUREMENT_TAG = re.compile(r"loss$|(?<![a-z])(?:acc|accuracy|map|rank|score|best|hours|seconds)(?![a-z])", re.I)
_ALGORITHM, _STEPS, _DIMENSIONS, _NAME = (
    Hyperparameter(name, False) for name in ("algorithm", "steps", "dimensions", "name")
)


def describe_configurations(groups: Sequence[Sequence[Run]]) -> dict[Run, list[str]]:
    """Return each run's terms, such as `backbone=vit`, that tell it from runs that are not its seeds.

    groups: the runs with one value of the tag, per benchmark. All get the same keys, so that they share table rows.
    """
    keys = dict.fromkeys(key for runs in groups for key in _find_splitting_keys(runs))
    return {
        run: [f"{key.name}={format_hyperparameter_value(values[key])}" for key in keys if values.get(key, "") != ""]
        for runs in groups
        for run, values in zip(runs, map(_get_configuration, runs), strict=True)
    }


def _get_seed(run: Run) -> tuple[Any, ...]:
    return tuple(value for key, value in get_hyperparameters(run).items() if SEED_NAME.search(key.name))


def _get_configuration(run: Run) -> dict[Hyperparameter, Any]:
    metadata, values = run.metadata, {}
    for key, value in get_hyperparameters(run).items():
        if key.is_tag:
            is_measurement = isinstance(value, float) and _MEASUREMENT_TAG.search(key.name)
            is_ignored = bool(is_measurement or _BOOKKEEPING_TAG.search(key.name))
        else:  # an import's settings describe its file, and a fusion's parts name their model files
            is_ignored = key.name in (("kind", "metric") if metadata.algorithm == IMPORTED else ("parts",))
        if not is_ignored and not SEED_NAME.search(key.name):
            values[key] = value
    steps, dimensions = "+".join(metadata.steps), metadata.scorer_metadata.get("values", "")
    name = strip_value(run.name, seed[0]) if (seed := _get_seed(run)) else ""
    return {_ALGORITHM: metadata.algorithm, _STEPS: steps} | values | {_DIMENSIONS: dimensions, _NAME: name}


def _find_splitting_keys(runs: Sequence[Run]) -> Iterable[Hyperparameter]:
    """Split recursively by the key with the fewest values.

    Among runs with distinct seeds, a tag whose values do not each recur is a property of one run, such as its file.
    The name is the last resort for runs that repeat a seed.
    """
    if len(runs) < 2:
        return
    seeds, configurations = list(map(_get_seed, runs)), list(map(_get_configuration, runs))
    has_distinct_seeds, partitions = all(seeds) and len(set(seeds)) == len(runs), {}
    for key in dict.fromkeys(key for configuration in configurations for key in configuration):
        parts = defaultdict(list)
        for run, configuration in zip(runs, configurations, strict=True):
            parts[configuration.get(key)].append(run)
        is_structural = _ARCHITECTURE_TAG.search(key.name) or min(map(len, parts.values())) > 1
        if key == _NAME:
            is_splitting = all(seeds) and not has_distinct_seeds
        else:
            is_splitting = not key.is_tag or not has_distinct_seeds or bool(is_structural)
        if len(parts) > 1 and is_splitting:
            partitions[key] = list(parts.values())
    if partitions:
        yield (key := min(partitions, key=lambda key: (key in (_DIMENSIONS, _NAME), len(partitions[key]))))
        for part in partitions[key]:
            yield from _find_splitting_keys(part)
