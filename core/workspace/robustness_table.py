"""The optional `robustness` table of a run file. It is renamed, copied and deleted with its run."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from core.arrays import Array
from core.workspace.database import add_tables, create_database, has_table, open_database
from core.workspace.metadata import RunMetadata
from core.workspace.workspace import Workspace

TABLE_NAME = "robustness"


def read_robustness_table(path: Path) -> dict[str, Array]:
    """Return the columns, with one row per corruption, level, trial and query. Empty if the table is absent."""
    with open_database(path) as database:
        if not has_table(database, TABLE_NAME):
            return {}
        columns = database.execute(f"FROM {TABLE_NAME} ORDER BY corruption, level, trial, query").fetchnumpy()
    return {name: np.ma.filled(values, np.nan) if name == "quality" else values for name, values in columns.items()}


def store_robustness_rows(workspace: Workspace, metadata: RunMetadata, columns: Mapping[str, Array]) -> None:
    """Replace the stored rows of each corruption in `columns`. The run may have been renamed since it was opened."""
    with workspace.lock.acquire():
        path = workspace.get_run(metadata).path
        if stored := read_robustness_table(path):
            is_retained = ~np.isin(stored["corruption"], list(set(columns["corruption"])))
            columns = {name: np.concatenate([stored[name][is_retained], values]) for name, values in columns.items()}
        with create_database(path, template=path) as database:
            database.execute(f"DROP TABLE IF EXISTS {TABLE_NAME}")
            add_tables(database, {TABLE_NAME: columns})
        workspace.load_catalog().index.write_file()
