"""The `reidlens` command. Each command imports its libraries when it runs, so that `--help` is instant."""

import gc
import os
import sys

from core.errors import UserError
from dashboard.cli.commands import app
from dashboard.cli.terminal import get_progress


def main() -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle BLAS threads would spin beside the kernels
    gc.set_threshold(20_000)  # avoids repeated collections while libraries load
    try:
        try:
            app()
        except MemoryError:
            raise UserError("Out of memory.", "Close other programs, or use fewer or smaller images.") from None
    except UserError as error:
        get_progress().report_error(error)
        sys.exit(1)
    finally:
        gc.freeze()  # skips the collection at exit
