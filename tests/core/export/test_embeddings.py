import numpy as np
import pandas as pd
import pytest

from core import api
from core.errors import UserError
from core.workspace.workspace import Workspace
from tests.core.export.test_model import make_features


def test_imported_embeddings_are_exported_and_deleted_with_their_run(tmp_path):
    arrays = make_features(400)
    for name in "plain", "centred":
        api.import_results(arrays, centre_cameras=name == "centred", name=name, workspace=tmp_path)
    assert api.export_embeddings("plain", tmp_path / "e.parquet", tmp_path) == 400
    table = pd.read_parquet(tmp_path / "e.parquet")
    for role, rows in table.groupby("role"):
        np.testing.assert_array_equal(np.stack(rows["embedding"]), arrays[f"{role}_f"])
        assert rows["person"].astype(int).tolist() == arrays[f"{role}_label"].tolist()
    api.remove("plain", tmp_path)
    assert len(list(tmp_path.glob("cache/*-embeddings.npy"))) == 1
    assert api.export_embeddings("centred", tmp_path / "e.parquet", tmp_path) == 400
    with pytest.raises(UserError, match=r"must be \.parquet"):
        api.export_embeddings("centred", tmp_path / "e.csv", tmp_path)


def test_embeddings_and_offsets_give_the_scores_of_the_run(example, tmp_path):
    run = api.run(example, "histogram", centre_cameras=True, normalize_scores=True, trials=1, workspace=tmp_path)
    api.export_embeddings(run, tmp_path / "e.parquet", tmp_path)
    gallery, queries = (rows for _, rows in pd.read_parquet(tmp_path / "e.parquet").groupby("role"))
    scores = np.stack(queries["embedding"]) @ np.stack(gallery["embedding"]).T
    scores += np.add.outer(queries["score_offset"].to_numpy(), gallery["score_offset"].to_numpy())
    stored = Workspace(tmp_path).get_run(run[0])
    np.testing.assert_allclose(scores.max(axis=1), stored.query_results.scores[:, 0], atol=1e-5)
    assert queries["rank"].tolist() == stored.first_ranks.tolist()
