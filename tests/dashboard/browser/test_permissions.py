"""What visitors can see and do with `--host`, `--uploads` and `--no-uploads`."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from core import api
from dashboard.ui.layout import PAGES
from tests.browser import download_text, navigate_to, open_url, serve_dashboard, wait_until_idle
from tests.command_line import read_tree
from tests.tiny_models import write_model

HOST = "127.0.0.2"


@pytest.fixture
def workspace(workspace_copy):
    """It has a damaged run, whose path every page reports."""
    next(workspace_copy.glob("runs/*")).write_bytes(b"damaged")
    return workspace_copy


@contextmanager
def serve_to_remote_visitor(page, workspace, private_directory, *options):
    """Yield the URL. Afterwards, assert that the server sent `private_directory` in no message."""
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    with serve_dashboard(workspace, "--host", HOST, *options) as url:
        yield url.replace("127.0.0.1", HOST)
    assert any(b"the workspace/runs/" in frame for frame in frames)
    assert [frame for frame in frames if bytes(private_directory) in frame] == []


def test_remote_visitor_sees_every_page_but_no_path_and_changes_nothing(page, workspace, example, tmp_path_factory):
    api.run(example, model=write_model(workspace.parent / "tiny.onnx"), trials=1, workspace=workspace)
    shutil.rmtree(workspace / "cache")
    original_files, private_directory = read_tree(workspace), tmp_path_factory.getbasetemp()
    with serve_to_remote_visitor(page, workspace, private_directory) as url:
        open_url(page, f"{url}/upload?runs=tiny")
        expect(page.locator("input[type=file]")).to_have_count(0)
        page.keyboard.press("Escape")  # Streamlit's dialog for an unknown page
        expect(page.get_by_test_id("stTopNavLink").filter(has_text="Upload")).to_have_count(0)
        page.get_by_role("button", name="Share a report").click()
        assert str(private_directory) not in download_text(page, "Download the report")
        page.keyboard.press("Escape")
        for name in list(PAGES)[1:]:
            headline = page.locator(".rl-headline").first.inner_text()
            navigate_to(page, name.capitalize())
            expect(page.locator(".rl-headline").first).not_to_have_text(headline)
            wait_until_idle(page)
            expect(page.get_by_role("button", name="Run the experiment")).to_have_count(0)
            if name == "decide":
                page.get_by_role("button", name="Export the model").click()
                expect(page.get_by_text("reidlens export-model")).to_be_visible()
                expect(page.get_by_label("Output directory")).to_have_count(0)
                page.keyboard.press("Escape")
    assert read_tree(workspace) == original_files


def test_remote_visitor_with_uploads_adds_a_run_but_cannot_enter_or_see_a_path(page, workspace, tmp_path_factory):
    np.savez(result := workspace.parent / "mine.npz", distmat=1 - np.eye(9), q_pids=range(9), g_pids=range(9))
    with serve_to_remote_visitor(page, workspace, tmp_path_factory.getbasetemp(), "--uploads") as url:
        open_url(page, f"{url}/upload")
        page.locator("input[type=file]").first.set_input_files(result)
        wait_until_idle(page)
        menu = page.locator(".st-key-upload-source").get_by_role("combobox")
        expect(page.get_by_role("button", name="Remove mine.npz")).to_be_visible()
        menu.click()
        expected_options = ["Stored: Synthetic pedestrians", "None: the result file has its own labels"]
        expect(page.get_by_role("option")).to_have_text(expected_options)
        page.get_by_role("option").last.click()
        page.get_by_role("button", name="Start").click()
        expect(page.locator(".st-key-followed").get_by_test_id("stCode")).to_have_text("reidlens import mine.npz")
        expect(page.locator(".st-key-notices")).to_contain_text("Stored “mine” on", timeout=120_000)


def test_empty_read_only_dashboard_shows_commands_for_its_workspace(page, tmp_path):
    with serve_dashboard(tmp_path / "my runs", "--no-uploads") as url:
        open_url(page, f"{url}/upload")
        expect(page.get_by_test_id("stCode")).to_contain_text(f"--workspace '{tmp_path / 'my runs'}'")
        expect(page.get_by_role("button", name="Try the demo")).to_have_count(0)
        expect(page.locator("input[type=file]")).to_have_count(0)
