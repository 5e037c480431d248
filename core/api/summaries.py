"""Per-run summaries and the per-query table. The functions import pandas lazily, since `summary` does not need it."""

import os
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from typing import TYPE_CHECKING

from core.ambiguity.config import AmbiguityConfig
from core.api.options import ExportOptions, QueriesOptions, SummaryOptions
from core.api.output import write_output
from core.api.parsing import command
from core.errors import UserError
from core.formatting.summary import Summary, build_summary_record
from core.workspace.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


@command(SummaryOptions)
def summary(options: SummaryOptions) -> Summary:
    """Return one record of accuracy and ambiguity statistics per run."""
    config = AmbiguityConfig.create(*options.ambiguity_arguments)
    runs = Workspace(options.workspace).list_runs(options.runs, options.progress)
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:  # DuckDB opens files without the GIL
        list(pool.map(attrgetter("outcomes"), runs))
    return Summary(build_summary_record(run, config) for run in runs)


@command(QueriesOptions)
def queries(options: QueriesOptions) -> pd.DataFrame:
    """Return a table with one row per run, trial and query."""
    return _load_query_table(options)


@command(ExportOptions)
def export(options: ExportOptions) -> int:
    """Write the table of `queries` as .csv or .parquet, and return its row count."""
    from core.formatting.csv import to_csv

    if (suffix := options.out.suffix.lower()) not in (".csv", ".parquet"):
        raise UserError(f"Cannot export to {options.out}: the extension must be .csv or .parquet.")
    table = _load_query_table(options)
    write_output(options.out, to_csv(table) if suffix == ".csv" else table.to_parquet(index=False))
    return len(table)


def _load_query_table(options: QueriesOptions) -> pd.DataFrame:
    from core.analysis.slices.attributes import Attributes
    from core.formatting.query_table import build_query_table

    config = AmbiguityConfig.create(*options.ambiguity_arguments)
    runs = Workspace(options.workspace).list_runs(options.runs, options.progress, required=True)
    return build_query_table(runs, config, Attributes.load(options.attributes, runs))
