import numpy as np
import pytest

from core import api
from core.errors import UserError
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace
from tests.tiny_models import write_model


@pytest.mark.parametrize(
    "options",
    [
        {"algorithms": "histogram", "expand_neighbors": True},
        {"algorithms": "ci"},
        {"model": True, "centre_cameras": True, "normalize_scores": True, "settings": {"adapt": True}},
        {"algorithms": "histogram", "model": True, "fuse": True},
    ],
)
def test_substitute_images_are_scored_with_the_fitted_transforms(example, tmp_path, options):
    if "model" in options:
        options = options | {"model": write_model(tmp_path / "m.onnx")}
    metadata = api.run(example, trials=2, workspace=tmp_path, **options)[-1]
    cache_sizes = {path: path.stat().st_size for path in (tmp_path / "cache").iterdir()}
    replay = Replay(Workspace(tmp_path).get_run(metadata), 2)
    queries, expected = replay.trial.queries[:6], replay.scores.compute_block(slice(0, 6))
    pixels = [replay.images.read_image(index) for index in queries[::-1]]
    encoded = [replay.dataset.encoded_images[index] for index in queries]
    for images, rows in (pixels, expected[::-1]), (encoded, expected), (None, expected):
        _, scores = replay.score_queries(queries, images)
        np.testing.assert_allclose(scores.compute_block(slice(0, 6)), rows, atol=1e-4)
    assert cache_sizes == {path: path.stat().st_size for path in (tmp_path / "cache").iterdir()}


def test_moved_or_changed_model_is_reported(example, tmp_path):
    path = write_model(tmp_path / "m.onnx")
    run = Workspace(tmp_path).get_run(api.run(example, model=path, trials=1, workspace=tmp_path)[0])
    moved_path = path.rename(tmp_path / "moved.onnx")
    with pytest.raises(UserError, match="not at its original path"):
        Replay(run)
    assert Replay(run, model=moved_path).models[0].path == moved_path
    path.write_bytes(moved_path.read_bytes() + b"\0")
    with pytest.raises(UserError, match=r"hash of m\.onnx differs"):
        Replay(run)
    with pytest.raises(UserError, match="has no trial 2"):
        Replay(run, 2)
