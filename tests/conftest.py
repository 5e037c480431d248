import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from core import api
from core.datasets.synthetic import synthetic_source, write_dataset
from core.workspace.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory that holds VIPeR/, CUHK01/, prid_2011/, splits/ and results/."""
    if "REIDLENS_DATA" not in os.environ:
        pytest.skip("REIDLENS_DATA is not set")
    return Path(os.environ["REIDLENS_DATA"])


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A directory of 80 synthetic identities."""
    return write_dataset(synthetic_source(80), tmp_path_factory.mktemp("data") / "example")


@pytest.fixture(scope="session")
def shared_workspace(example, tmp_path_factory):
    """A read-only workspace with three runs on the same three trials."""
    workspace = tmp_path_factory.mktemp("shared")
    api.run(example, "histogram", workspace=workspace)
    api.run(example, "histogram", settings={"stripes": 1}, name="plain", workspace=workspace)
    api.run(example, "cooccurrence", settings={"codebook_size": 40}, name="words", workspace=workspace)
    return workspace


@pytest.fixture
def workspace_copy(shared_workspace, tmp_path):
    return Path(shutil.copytree(shared_workspace, tmp_path / "copy"))


@pytest.fixture(scope="session")
def runs(shared_workspace):
    return Workspace(shared_workspace).list_runs()
