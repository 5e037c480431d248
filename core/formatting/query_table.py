"""The per-query table that `reidlens export` writes."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import apply_measure_fallback, compute_ambiguity, has_measure
from core.analysis.slices.attributes import Attributes
from core.analysis.slices.columns import get_columns
from core.arrays import Array
from core.formatting.tables import get_config_fields
from core.workspace.run import Run


def build_query_table(
    runs: Sequence[Run], config: AmbiguityConfig, attributes: Attributes | None = None
) -> pd.DataFrame:
    """Return one row per run, trial and query. A query without a true match is skipped, and has no metrics."""
    table = pd.concat([_build_run_table(run, config, attributes) for run in runs], ignore_index=True)
    mixed_columns = table.columns[table.dtypes == "object"]  # a tag may have both text and numeric values
    return table.astype(dict.fromkeys(mixed_columns, "str"))


def build_query_rows(run: Run, rows: Array, config: AmbiguityConfig, attributes: Attributes | None) -> pd.DataFrame:
    """Return the query table of `rows`, in that order, with columns for the ambiguity configuration."""
    config = apply_measure_fallback([run], config)
    table = build_query_table([run], config, attributes)
    return table.query("not skipped").iloc[rows].assign(**get_config_fields(config))


def _build_run_table(run: Run, config: AmbiguityConfig, attributes: Attributes | None) -> pd.DataFrame:
    labels, metadata, config = run.labels, run.metadata, apply_measure_fallback([run], config)
    names = np.array(labels.names, object)
    table = pd.DataFrame({
        "run": run.name,
        "dataset": run.dataset.title,
        "trial": np.concatenate([np.full(len(result.trial.queries), result.trial.number) for result in run.results]),
        "query": names[run.all_queries],
        "person": np.array(labels.person_ids, object)[run.all_queries],
        "camera": np.array(labels.cameras, object)[run.all_queries],
        "skipped": ~run.scored_mask,
    })  # fmt: skip
    scored_columns = {
        "rank": pd.array(run.first_ranks, "Int32"),
        "average_precision": run.average_precisions,
        "first_answer": names[run.query_results.candidates[:, 0]],
        "true_match": names[run.first_matches],
        "measure": config.measure.name,
        "ambiguity": compute_ambiguity(run, config) if has_measure(run, config.measure) else np.nan,
    }
    extra_columns: dict[str, Any] = {"band": None}
    for name, column in get_columns(run, config, attributes).items():
        if name not in table:
            extra_columns[name] = column.all_query_groups.to_labels()
            if column.all_query_groups.numbers is not None:
                extra_columns[f"{name}_number"] = column.all_query_groups.numbers
    extra_columns |= {"protocol": metadata.protocol_name, "steps": json.dumps(metadata.steps)}
    extra_columns["uses_all_queries"] = metadata.is_transductive
    extra_columns |= {f"tag_{key}": value for key, value in metadata.tags.items()}
    scored_table = pd.DataFrame(scored_columns, index=np.flatnonzero(run.scored_mask))
    return table.join([scored_table, pd.DataFrame(extra_columns, index=table.index)])
