"""Run keys are equal across processes, and follow a user's code and values."""

import json
import os
import subprocess
import sys
import threading
from types import ModuleType

import pytest

from core.fingerprint import hash_object
from core.matchers.histogram import Histogram
from core.matchers.registry import MATCHERS
from tests.tiny_models import write_model

NOTEBOOK = """
import dataclasses, enum, functools
import numpy as np
from core.matchers.histogram import Histogram
from core.matchers.base import Settings

class Mode(enum.Enum):
    FAST = 1
@dataclasses.dataclass
class Options:
    scale: float = 2.0
    names: list[str] = dataclasses.field(default_factory=list)
class MySettings(Settings):
    stripes: int = 6
OPTIONS, CHANNELS, WEIGHTS = Options(), {"red", "green", "blue"}, np.arange(3)

@functools.cache
def get_offset(base: int = 10) -> int:
    import my_helpers
    return base + my_helpers.OFFSET
def embed(images: np.ndarray) -> np.ndarray:
    return images.mean(axis=(1, 2)) * WEIGHTS * OPTIONS.scale + len(CHANNELS) + Mode.FAST.value
class Mine(Histogram):
    settings_type = MySettings
    weights_file: str = "weights.npy"
    @property
    def offset(self) -> int:
        return get_offset() + 100
    def score(self, queries: np.ndarray, gallery: np.ndarray):
        return super().score(queries, gallery), embed
"""

PRINT_KEYS = """
import json, sys
from core import api
from core.matchers.registry import MATCHERS
from core.workspace.run_store import RunStore

data, model, workspace = sys.argv[1:]
options = {"trials": 2, "workspace": workspace}
keys = [api.run(data, "histogram", model=model, centre_cameras=True, rerank=True, **options)[0].name]
RunStore.find_finished_run = lambda _, run: keys.append([run.key, *(k.work_key for k in run.trial_keys)]) or run
MATCHERS["mine"] = "__main__:Mine"
api.run(data, list(MATCHERS), model=[model, embed], fuse=True, **options)
api.run(data, "histogram", centre_cameras=True, **options)
api.run(data, "histogram", rerank=True, **options)
print(json.dumps(keys))
"""


def test_run_and_trial_keys_are_equal_across_processes(example, tmp_path):
    """The run key prevents a repeat, and the trial keys let a killed run resume."""
    (tmp_path / "my_helpers.py").write_text("OFFSET = 1")
    arguments = example, write_model(tmp_path / "model.onnx"), tmp_path / "workspace"
    command = [sys.executable, "-W", "error:Cannot hash", "-c", NOTEBOOK + PRINT_KEYS, *arguments]
    first, second = (
        json.loads(subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}))
        for seed in "12"
    )
    assert first == second
    assert len({keys[0] for keys in first[1:]}) == len(MATCHERS) + 6
    assert len(list(tmp_path.glob("workspace/runs/*.duckdb"))) == 2


@pytest.fixture
def hash_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "my_helpers", ModuleType("my_helpers"))
    sys.modules["my_helpers"].OFFSET = 1

    def hash_source(source=NOTEBOOK):
        exec(source, namespace := {})
        return namespace["Mine"].compute_fingerprint(object.__new__(namespace["Mine"]))

    return hash_source


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("FAST = 1", "FAST = 2"),
        ("2.0", "3.0"),
        ('"red"', '"cyan"'),
        ("arange(3)", "ones(3, int)"),
        ("= 10)", "= 11)"),
        ("+ 100", "- 100"),
        (".mean(", ".std("),
        ("histogram import Histogram", "lomo_xqda import LomoXqda as Histogram"),
    ],
)
def test_an_edit_changes_the_fingerprint_and_a_comment_does_not(hash_notebook, old, new):
    assert hash_notebook(NOTEBOOK.replace("\n", "  # comment\n\n")) == hash_notebook()
    assert hash_notebook(NOTEBOOK.replace(old, new)) != hash_notebook()


def test_weight_files_imported_values_and_base_versions_count(hash_notebook, tmp_path, monkeypatch):
    fingerprints = set()
    for content in b"1", b"2":
        (tmp_path / "weights.npy").write_bytes(content)
        fingerprints.add(hash_notebook())
    sys.modules["my_helpers"].OFFSET = 2
    fingerprints.add(hash_notebook())
    monkeypatch.setattr(Histogram, "version", Histogram.version + 1)
    assert len(fingerprints | {hash_notebook()}) == 4


def test_renaming_a_built_in_base_class_changes_no_fingerprint():
    renamed = type(
        "Renamed", (), {"__module__": "core.moved", "declared_name": "histogram", "version": Histogram.version}
    )
    assert hash_object(type("Mine", (renamed,), {})) == hash_object(type("Mine", (Histogram,), {}))


def test_an_unhashable_value_is_named_in_a_warning():
    lock = threading.Lock()
    with pytest.warns(UserWarning, match=r"Cannot hash <unlocked _thread\.lock"):
        assert hash_object(lambda: lock) == hash_object(lambda: lock)


def test_singledispatch_implementations_are_hashed():
    def hash_dispatcher(method):
        namespace = {"__name__": "__main__"}
        exec(
            f"import functools\nf = functools.singledispatch(lambda x: x)\nf.register(int, lambda x: x.{method})",
            namespace,
        )
        return hash_object(namespace["f"])

    assert hash_dispatcher("real") == hash_dispatcher("real") != hash_dispatcher("imag")
