"""Starts the Streamlit server."""

import gc
import ipaddress
import os
import signal
import socket
import sys
import threading
import time
import tomllib
import webbrowser
from contextlib import suppress
from pathlib import Path

from core.errors import Option, UserError
from core.workspace.workspace import Workspace
from dashboard.jobs.command import DEMO_COMMAND
from dashboard.jobs.runner import Job, submit_job
from dashboard.jobs.uploads import remove_orphaned_uploads
from dashboard.ui.state.permissions import LOCAL_VARIABLE, UPLOADS_VARIABLE, can_modify_workspace

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel ships the top-level .streamlit directory inside this package.
_CONFIG_DIRECTORY = next(
    path for path in (_PACKAGE_DIRECTORY / ".streamlit", _PACKAGE_DIRECTORY.parent / ".streamlit") if path.is_dir()
)
_DEFAULT_PORTS = range(8501, 8601)
_LOCAL_ADDRESSES = ("127.0.0.1", "::1")
"""Another loopback address may be the target of a proxy or a tunnel, so its visitors count as remote."""

type Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def serve_dashboard(
    directory: Path | None, host: str, port: int | None, uploads: bool | None, with_demo: bool = False
) -> None:
    """Serve until interrupted. `uploads` defaults to True on localhost only.

    `with_demo` starts the demo's job, and delays listening until it has stored a run.
    """
    # Streamlit installs its own handler once it is up. Until then there is nothing to clean up.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    workspace = Workspace(directory)
    host, port = _find_free_address(host, port)
    address = ipaddress.ip_address(host)
    os.environ["REIDLENS_WORKSPACE"] = str(workspace.directory.resolve())
    is_local = host in _LOCAL_ADDRESSES
    os.environ[UPLOADS_VARIABLE] = str(int(is_local if uploads is None else uploads))
    os.environ[LOCAL_VARIABLE] = str(int(is_local))
    remove_orphaned_uploads()
    demo_job = _submit_demo_job(workspace) if with_demo else None
    flags = _configure_streamlit(address, port)
    _preload_runs(workspace, demo_job)
    threading.Thread(target=_print_url_when_ready, args=(address, port), daemon=True).start()

    from streamlit.web import cli

    cli.main(["run", str(_PACKAGE_DIRECTORY / "app.py"), *flags], prog_name="streamlit")


def _configure_streamlit(address: Address, port: int) -> list[str]:
    """Return Streamlit's flags, and disable the user's own Streamlit configuration files and variables."""
    for name in [name for name in os.environ if name.upper().startswith("STREAMLIT_")]:
        del os.environ[name]
    from streamlit import config, net_util

    config.get_config_files = lambda file_name: [str(_CONFIG_DIRECTORY / file_name)]
    # On a request from a foreign origin, Streamlit would query a public service for this machine's address.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
    local_hosts = tomllib.loads((_CONFIG_DIRECTORY / "config.toml").read_text("utf-8"))["server"]["allowedHosts"]
    hosts = [*local_hosts, address] if address.is_loopback else ["*"]
    return [f"--server.address={address}", f"--server.port={port}", *(f"--server.allowedHosts={h}" for h in hosts)]


def _find_free_address(host: str, port: int | None) -> tuple[str, int]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in [port] if port else _DEFAULT_PORTS:
        try:
            with socket.create_server((host, candidate), family=family) as probe:
                return probe.getsockname()[:2]
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
    raise UserError(
        f"Cannot listen on {host}, port {port or _DEFAULT_PORTS[0]}: {reason}.",
        t"Choose another {Option('host')} or {Option('port')}.",
    )


def _submit_demo_job(workspace: Workspace) -> Job:
    shell_command = DEMO_COMMAND.format_shell_command(workspace.directory)
    submit_job(job := Job("The demo", DEMO_COMMAND, workspace.directory, shell_command))
    return job


def _preload_runs(workspace: Workspace, job: Job | None) -> None:
    from core.workspace.run import StoredDataset
    from dashboard.ui.layout import warm_caches

    while job and job.is_active and not job.run_keys:  # after the imports, which overlap with the job
        time.sleep(0.05)
    if job and job.error:
        raise job.error
    StoredDataset.writes_cache = can_modify_workspace()
    runs = workspace.load_catalog().runs
    gc.freeze()  # otherwise a collection would traverse every library during a redraw
    if runs:  # overlaps with the browser loading its scripts
        threading.Thread(target=warm_caches, args=(runs,), daemon=True).start()


def _print_url_when_ready(address: Address, port: int) -> None:
    local_host = "localhost" if address.is_unspecified else str(address)
    while True:
        with suppress(OSError), socket.create_connection((local_host, port)):
            break
        time.sleep(0.1)
    host = socket.gethostname() if address.is_unspecified else f"[{address}]" if address.version == 6 else address
    url = f"http://{host}:{port}"
    access = ", and can add, rename and remove them" if os.environ[UPLOADS_VARIABLE] == "1" else ". It is read-only"
    audience = (
        "Only this computer can open it."
        if address.is_loopback
        else "Anyone who can reach this computer on that port can see all results and the images of people, "
        f"without a password{access}."
    )
    print(f"ReID Lens is at {url}\n{audience} Press Ctrl-C to stop.", flush=True)
    has_desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if address.is_loopback and has_desktop and sys.stdout.isatty():
        webbrowser.open(url)
