"""Visitors' permissions, which the server sets through environment variables."""

import os
import re
from pathlib import Path

from core.workspace.workspace import Workspace

UPLOADS_VARIABLE = "REIDLENS_UPLOADS"  # 1 if visitors may modify the workspace
LOCAL_VARIABLE = "REIDLENS_LOCAL"  # 1 if the server listens on localhost
_ABSOLUTE_DIRECTORY = re.compile(  # a component is one word, or up to three without punctuation
    r"""(?<![^\s'"“(=])(?:[A-Z]:)?[/\\]+(?:(?:[^\s/\\]+|[\w()-]+(?: [\w()-]+){1,2})[/\\]+)+"""
)


def can_modify_workspace() -> bool:
    return os.environ.get(UPLOADS_VARIABLE) == "1"


def is_local_server() -> bool:
    """Remote visitors can neither enter nor see the server's paths."""
    return os.environ.get(LOCAL_VARIABLE) == "1"


def get_visible_directory(workspace: Workspace) -> Path | None:
    return workspace.directory if is_local_server() else None


def redact_server_paths(text: str) -> str:
    """For a remote visitor, name the workspace as such, and reduce any other absolute path to its last component."""
    if is_local_server():
        return text
    return _ABSOLUTE_DIRECTORY.sub("", text.replace(str(Workspace().directory), "the workspace"))
