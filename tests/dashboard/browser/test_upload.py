"""The Upload page, from files to results."""

import io
import re
import shutil
import zipfile

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from core import api
from core.datasets.synthetic.street import write_street_sequence
from tests.browser import navigate_to, open_url, select_option, serve_dashboard, wait_until_idle
from tests.command_line import ENVIRONMENT
from tests.example_files import write_images
from tests.tiny_models import write_model

LOCAL_PATH = "A folder, zip or manifest on this computer"


@pytest.fixture(scope="module")
def archive(example, tmp_path_factory):
    return shutil.make_archive(tmp_path_factory.mktemp("zip") / "people", "zip", example)


@pytest.fixture(scope="module")
def server(browser, tmp_path_factory):
    directory = tmp_path_factory.mktemp("upload")
    (directory / "tmp").mkdir()
    with serve_dashboard(directory / "workspace", env=ENVIRONMENT | {"TMPDIR": str(directory / "tmp")}) as url:
        yield url, directory


@pytest.fixture
def empty_server(server):
    """Yield the URL and the empty workspace. Afterwards, assert that no upload is left on disk."""
    url, directory = server
    shutil.rmtree(directory / "workspace", ignore_errors=True)
    yield url, directory / "workspace"
    assert list(directory.glob("tmp/reidlens*")) == []


def upload_files(page, *files):
    page.locator("input[type=file]").first.set_input_files(list(files))


def replace_files(page, *files):
    buttons = page.locator(".st-key-upload-files").get_by_role("button", name="Remove ")
    for count in reversed(range(buttons.count())):
        buttons.first.click()
        expect(buttons).to_have_count(count)
    upload_files(page, *files)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_checkbox(page, text):
    page.get_by_test_id("stCheckbox").filter(has_text=text).first.locator("label").first.click()
    wait_until_idle(page)


def fill_input(container, label, text):
    container.get_by_label(label, exact=True).fill(text)
    container.get_by_label(label, exact=True).press("Enter")


def get_job_panel(page):
    return page.locator(".st-key-followed")


def expect_error(page, panel_name, text, *control_labels):
    """Return the panel that has the error, and the controls that resolve it."""
    panel = page.locator(f".st-key-{panel_name}-panel")
    expect(panel.get_by_role("alert")).to_contain_text(text)
    expect(panel.get_by_role("alert")).not_to_contain_text("--")
    for label in control_labels:
        expect(panel.get_by_text(label, exact=True)).to_be_visible()
    return panel


def expect_opened_run(page, name):
    expect(page.locator(".st-key-notices")).to_contain_text(f"Stored “{name}” on", timeout=120_000)
    expect(page.get_by_test_id("stSidebar").get_by_test_id("stMultiSelect")).to_contain_text(name)


def select_histogram(page):
    click_checkbox(page, "cooccurrence-plus")
    expect_error(page, "command", "Tick a matcher")
    click_checkbox(page, "histogram (about")
    expect(page.locator(".st-key-command-panel").get_by_role("alert")).to_have_count(0)


def test_rename_run_and_remove_datasets_with_intact_or_damaged_runs(page, empty_server, shared_workspace):
    url, workspace = empty_server
    shutil.copytree(shared_workspace, workspace)
    damaged = api.import_results({"distmat": 1 - np.eye(9)}, diagonal=True, workspace=workspace)
    (workspace / "runs" / damaged.file_name).write_bytes(b"damaged")
    open_url(page, f"{url}/upload")
    select_option(page, "What", "Run: plain")
    click_button(page, "Rename")
    fill_input(page, "New name", "<b>*one*</b>")
    expect(page.get_by_text("“plain” is now called “<b>*one*</b>”.")).to_be_visible()
    select_option(page, "What", "The whole dataset")
    click_button(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("its 160 pictures and all its runs: “histogram”, “<b>*one*</b>”")
    click_button(page, "Delete for good")
    expect(page.get_by_text("“Synthetic pedestrians” was removed.")).to_be_visible()
    select_option(page, "What", "The whole dataset")
    click_button(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("all its runs: 1 unreadable")
    click_button(page, "Delete for good")
    expect(page.get_by_text("Rename or remove")).to_have_count(0)
    assert list(workspace.glob("*/*")) == []


def test_zip_with_uncommitted_trials_produces_the_same_run_as_the_api(page, empty_server, archive, tmp_path):
    url, workspace = empty_server
    open_url(page, url)
    expect(page.locator(".rl-headline")).to_contain_text("ReID Lens measures how well")
    click_button(page, "Add your own")
    upload_files(page, archive)
    expect(page.get_by_text("160 pictures of 80 people, from 2 cameras")).to_be_visible()
    expect(page.locator(".rl-groups img")).to_have_count(8)
    select_histogram(page)
    page.get_by_text("Name, trials and settings").click()
    page.get_by_label("Trials", exact=True).fill("0")
    click_button(page, "Start")
    expect_error(page, "command", "0", "Trials")
    expect(get_job_panel(page).locator(".rl-job")).to_have_count(0)
    page.emulate_media(color_scheme="dark")  # the job must be followed after a change of theme or layout too
    for width in 390, 1440:
        page.set_viewport_size({"width": width, "height": 1000})
        expect(page.get_by_test_id("stTopNavLink").first).to_be_visible(visible=width > 390)
    page.get_by_label("Trials", exact=True).fill("10")
    click_button(page, "Start")
    expect(get_job_panel(page)).to_be_in_viewport()
    expect(get_job_panel(page)).to_contain_text("reidlens run people.zip --algorithm histogram --trials 10 --workspace")
    expect_opened_run(page, "histogram")
    (metadata,) = api.run(archive, "histogram", trials=10, workspace=tmp_path)
    (expected,), (actual,) = api.summary(tmp_path), api.summary(workspace)
    assert (actual["cmc"], actual["map"], actual["protocol"]) == (expected["cmc"], expected["map"], metadata.protocol)
    expect(page.locator(".rl-headline")).to_contain_text(f"{expected['cmc'][0]:.0%}")


def test_second_job_is_queued_and_cancel_or_kill_leaves_no_files(page, empty_server, archive):
    url, workspace = empty_server
    open_url(page, f"{url}/upload")
    upload_files(page, archive)
    select_histogram(page)
    page.get_by_text("Name, trials and settings").click()
    for trial_count in "1000", "999":
        page.get_by_label("Trials", exact=True).fill(trial_count)
        click_button(page, "Start")
        expect(get_job_panel(page)).to_contain_text(f"--trials {trial_count}")
    expect(get_job_panel(page)).to_contain_text("Waiting for the job before it")
    page.locator(".st-key-other-jobs").get_by_role("button", name="Cancel").click()
    expect(page.locator(".st-key-other-jobs")).to_contain_text("Cancelled")
    page.reload()
    expect(get_job_panel(page).locator("progress[value][max='999']")).to_be_visible(timeout=120_000)
    (job,) = [child for child in psutil.Process().children(recursive=True) if "--trials=999" in child.cmdline()]
    job.kill()
    expect(get_job_panel(page).get_by_role("alert")).to_contain_text(re.compile("signal 9.*Nothing was stored"))
    assert list(workspace.glob("*/*")) == []


def test_invalid_files_are_reported_before_any_job(page, empty_server):
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name in "a/1.png", "a/2.png", "b/1.png", "b/2.png":
            file.writestr(name, bytes(70_000_000))
    open_url(page, f"{empty_server[0]}/upload")
    for name, content, cause in (
        ("cut.zip", b"PK\3\4 cut", "is damaged"),
        ("bomb.zip", bomb.getvalue(), "unpacks to"),
        ("list.csv", b"path,person,camera\na.png,1,1\nb.png,1,2\n", "is a manifest, and the pictures that it lists"),
    ):
        replace_files(page, {"name": name, "mimeType": "application/octet-stream", "buffer": content})
        expect(page.locator(".st-key-adding .rl-notice")).to_contain_text(re.compile(rf"^\s*{name} {cause}"))
    assert not empty_server[1].exists()


def test_invalid_model_is_reported_and_valid_model_runs_on_a_stored_dataset(page, empty_server, workspace_copy):
    url, workspace = empty_server
    shutil.copytree(workspace_copy, workspace)
    open_url(page, f"{url}/upload?runs=plain")
    upload_files(page, {"name": "bad.onnx", "mimeType": "application/octet-stream", "buffer": b"no model"})
    select_option(page, "Pictures", "Stored: Synthetic pedestrians")
    click_checkbox(page, "Centre the cameras")
    click_button(page, "Start")
    expect(get_job_panel(page).get_by_role("alert")).to_contain_text("bad.onnx", timeout=120_000)
    replace_files(page, write_model(workspace_copy / "good.onnx"))
    expect(page.get_by_text("Your model: good.onnx")).to_be_visible()
    page.get_by_text("Name, trials and settings").click()
    fill_input(page, "Name", "words")
    expect_error(page, "command", "already named 'words'", "Replace a run of that name")
    click_checkbox(page, "Replace a run of that name")
    click_button(page, "Start")
    expect_opened_run(page, "words")
    record = next(record for record in api.summary(workspace) if record["name"] == "words")
    assert (record["algorithm"], list(record["steps"])) == ("network", ["centre_cameras"])


def test_dataset_errors_have_their_controls_and_corrected_files_are_read_again(page, empty_server, tmp_path):
    open_url(page, f"{empty_server[0]}/upload")
    select_option(page, "Pictures", LOCAL_PATH)
    fill_input(page, "Path", str(tmp_path / "crops"))
    expect_error(page, "dataset", "does not exist")
    write_images(tmp_path / "crops", [f"{track}/{frame}.png" for track in (1, 2, 3) for frame in range(1, 6)])
    click_button(page, "Check again")
    expect_error(page, "dataset", "is ambiguous", "Layout")
    expect(page.get_by_role("button", name="Start")).to_have_count(0)
    select_option(page, "Layout", "person-folders")
    expect(page.get_by_text("15 pictures of 3 people")).to_be_visible()

    roles, person_ids = ("query", "gallery"), ("anna", "bo", "dee", "unidentified")
    write_images(
        tmp_path / "doors", [f"{r}/{p}/{c}/1.png" for r in roles for p in person_ids for c in ("door", "hall")]
    )
    fill_input(page, "Path", str(tmp_path / "doors"))
    panel = expect_error(page, "dataset", "groups the images as cameras do", "Path pattern")
    fill_input(panel, "Path pattern", "{role}/{person}/{camera}/*")
    fill_input(panel, "Label of unidentified pictures", "unidentified")
    expect(page.get_by_text("6 query and 8 gallery images")).to_be_visible()

    rows = [(f"{p:04}_c{c}s1_000001_00.png", p, 1 + (p + c) % 2) for p in range(1, 7) for c in (1, 2)]
    write_images(tmp_path / "corrected", [row[0] for row in rows])
    manifest = tmp_path / "corrected" / "manifest.csv"
    manifest.write_text("path,person,camera\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    fill_input(page, "Path", str(manifest))
    expect_error(page, "dataset", "Set “Layout” manifest if the column is correct", "Layout")
    select_option(page, "Layout", "manifest")
    expect(page.get_by_text("12 pictures of 6 people, from 2 cameras")).to_be_visible()

    write_images(tmp_path / "tracks", [f"cam{c}/{t}/{f}.png" for c in (1, 2) for t in (1, 2, 3) for f in (1, 2)])
    fill_input(page, "Path", str(tmp_path / "tracks"))
    expect_error(page, "dataset", "may be person IDs or track IDs", "Person numbers")
    select_option(page, "Person numbers", "Local: each camera or sequence has its own")
    expect(page.get_by_text("12 pictures of 6 people")).to_be_visible()


def test_sequence_takes_tracks_detections_and_gaps(page, empty_server, tmp_path):
    url, workspace = empty_server
    directory = write_street_sequence(tmp_path / "street", track_count=5)
    rows = [line.split(",") for line in (directory / "gt" / "gt.txt").read_text().split()]
    (directory / "det").mkdir()
    (directory / "det" / "det.txt").write_text("".join(f"{row[0]},-1,{','.join(row[2:])}\n" for row in rows))
    (tracks := tmp_path / "street.txt").write_text("".join(f"{','.join(row)}\n" for row in rows if row[1] != "5"))
    sequence = shutil.make_archive(directory, "zip", tmp_path, "street")
    open_url(page, f"{url}/upload")
    upload_files(page, sequence, tracks)
    expect(page.get_by_text("boxes of 4 tracks, from 1 sequence")).to_be_visible()
    expect(page.locator(".rl-groups .rl-cards").first).to_contain_text(re.compile(r"frame 10\b.*frame 120", re.S))
    click_checkbox(page, "Use the detector’s boxes")
    expect_error(page, "dataset", "“Tracks” does not apply", "Tracks")
    page.get_by_role("button", name="Remove street.txt").click()
    expect(page.get_by_text("boxes of 5 tracks, from 1 sequence")).to_be_visible()
    page.get_by_label("Stride", exact=True).fill("20")
    page.get_by_label("Gap in frames", exact=True).fill("20 40")
    click_button(page, "Start")
    expect(get_job_panel(page)).to_contain_text("--detections --gap 20 --gap 40 --stride 20")
    expect(page.locator(".st-key-notices")).to_contain_text("“histogram gap=20”, “histogram gap=40”", timeout=120_000)
    assert [record["tags"] for record in api.summary(workspace)] == [{"gap": 20}, {"gap": 40}]


def test_result_errors_have_their_controls_and_a_finished_job_keeps_the_next_form(page, empty_server, tmp_path):
    url, workspace = empty_server
    np.savez(tmp_path / "ambiguous.npz", one=np.eye(9), other=-np.eye(9), q_pids=range(9), g_pids=range(9))
    # Features of the outfit alone find every person under the general protocol, and none who changed clothes.
    paths = []
    for role, camera, outfits in ("query", 1, [1]), ("gallery", 2, [1, 2]):
        images = [(person, outfit) for person in range(6) for outfit in outfits]
        names = [f"{person:03}_{outfit}_c{camera}_015833.png" for person, outfit in images]
        features = np.eye(6)[[(person + outfit) % 6 for person, outfit in images]] * np.c_[[1 / o for _, o in images]]
        paths += [tmp_path / f"val_{role}.npz", tmp_path / f"{role}Info.txt"]
        np.savez(paths[-2], features=features + np.c_[[(o - 1) * 0.1 for _, o in images]], names=names)
        paths[-1].write_text("".join(f"{name}\t{int(name[:3])}\n" for name in reversed(names)))
    open_url(page, f"{url}/upload")
    upload_files(page, tmp_path / "ambiguous.npz")
    expect_error(page, "command", "Select a matrix with “Matrix of scores”", "Matrix of scores", "Query features")
    select_option(page, "Matrix of scores", "one (9 x 9)")
    expect_error(page, "command", "whether higher is better", "The file holds")
    select_option(page, "The file holds", "Similarities (higher is better)")
    expect(page.get_by_text("Read similarities from one")).to_be_visible()
    click_button(page, "Start")
    replace_files(page, *paths)
    expect(get_job_panel(page)).to_contain_text("Stored “ambiguous” on", timeout=120_000)
    expect(page.get_by_text("queryInfo.txt is read as the query label list")).to_be_visible()
    select_option(page, "Protocol", "clothes-changing")
    expect(page.get_by_text("Protocol (as-imported, clothes-changing)")).to_be_visible()
    click_button(page, "Start")
    expect_opened_run(page, "val_query")
    api.import_results(paths, name="general", workspace=workspace)
    assert [(record["parameters"]["kind"], record["cmc"][0]) for record in api.summary(workspace)] == [
        ("similarities", 1),
        ("features", 0),
        ("features", 1),
    ]

    api.remove("val_query", workspace)
    api.remove("general", workspace)
    navigate_to(page, "Upload")
    jobs = page.locator(".st-key-other-jobs [class*=st-key-job-]")
    expect(jobs.first).to_contain_text("What it stored has since been removed.")
    expect(jobs.first.get_by_role("button", name="See the finding")).to_have_count(0)
    jobs.nth(1).get_by_role("button", name="See the finding").click()
    expect_opened_run(page, "ambiguous")
