import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import core


@pytest.mark.skipif(sys.platform != "linux", reason="the home directory is always writable on other platforms")
def test_kernels_load_with_a_read_only_install_and_no_home(tmp_path):
    """A regular file at each cache directory's path makes it unwritable even for the superuser."""
    copy = Path(shutil.copytree(core.__path__[0], tmp_path / "core", ignore=shutil.ignore_patterns("__pycache__")))
    for package in copy.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    code = "import numba, core.ranking.kernels; print(core.__file__, numba.config.CACHE_DIR)"
    environment = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    module, cache = map(Path, process.stdout.split())
    assert module.parent == copy and cache.parent == tmp_path and cache.stat().st_mode & 0o077 == 0


def test_a_kernel_is_recompiled_only_when_a_module_that_it_imports_changes(tmp_path):
    package = tmp_path / "core"
    package.mkdir()
    shutil.copy(Path(core.__file__).with_name("kernel_cache.py"), package)
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from core.constants import (\n    VALUE,\n)\n")
    (package / "kernels.py").write_text(
        "from core import middle\nfrom core.kernel_cache import compile_kernel\n"
        "@compile_kernel()\ndef get_value():\n    return middle.VALUE\n"
    )

    def run_after_edit(module, source):
        (package / module).write_text(source)
        code = "from core.kernels import get_value; print(get_value(), len(get_value.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True).strip()

    assert run_after_edit("constants.py", "VALUE = 1") == "1 0"
    assert run_after_edit("unrelated.py", "VALUE = 3") == "1 1"
    assert run_after_edit("constants.py", "VALUE = 2") == "2 0"


def test_no_kernel_bypasses_compile_kernel():
    modules = Path(core.__file__).parent.rglob("*.py")
    assert [path.name for path in modules if b"cache=True" in path.read_bytes()] == ["kernel_cache.py"]
