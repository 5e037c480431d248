import subprocess
import sys

import numpy as np
import pytest

from core import api
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace
from tests.test_docs import TUTORIAL, find_blocks


def test_documented_service_gives_the_score_of_the_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(find_blocks(TUTORIAL, "python")[0][1], {})
    steps = {"centre_cameras": True, "normalize_scores": True}
    (run,) = api.run("data/campus", model="toy.onnx", trials=1, workspace="w", **steps)
    api.export_model(run, "deployed", "w")
    code = find_blocks("docs/how-to/deploy-a-threshold.md", "python")[0][1]
    code += "import sys; assert 'core' not in sys.modules"
    name, score, *_ = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    replay = Replay(Workspace("w").get_run(run))
    names = [f"library/{number:04}_1.png" for number in range(1, 11)]
    indices = np.array([replay.dataset.names.index(name) for name in ["gate/0001_1.png", *names]])
    (chain,) = replay.postprocessor.chains
    features = replay.matcher.score(indices, indices).queries
    features = chain.centering.transform(features, replay.dataset.camera_codes[indices])
    expected = chain.normalization.transform_gallery(features[1:]) @ chain.normalization.transform_queries(features)[0]
    assert (int(name[:4]), float(score)) == (expected.argmax() + 1, pytest.approx(expected.max(), abs=1e-4))
