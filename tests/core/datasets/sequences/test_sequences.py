"""Sequences, manifests with boxes and local IDs, from files to stored runs."""

import shutil

import cv2
import numpy as np
import pytest

from core import api
from core.ambiguity.config import AmbiguityConfig
from core.analysis.comparison.study_table import group_benchmarks
from core.analysis.recommendation import recommend_run
from core.analysis.slices.columns import get_static_columns
from core.analysis.slices.error_types import classify_top1
from core.analysis.tracks import compute_detection_rates, find_gap_sweeps
from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.datasets.sequences.config import IdScope, SequenceConfig
from core.datasets.source import count_identities
from core.datasets.synthetic.street import write_street_sequence
from core.errors import UserError
from core.formatting.findings import format_overview_findings
from core.formatting.runs import format_split_caveats
from core.workspace.workspace import Workspace
from dashboard.charts.context import PageContext

COLORS = {1: (220, 30, 30), 2: (30, 220, 30), 3: (30, 30, 220)}
FRAME_COUNT = 60


def draw_frame(number):
    """The bottom rows encode the frame number in their brightness."""
    frame = np.full((64, 160, 3), 128, np.uint8)
    for track, color in COLORS.items():
        frame[8:48, 40 * track - 32 : 40 * track - 16] = color
    frame[40:48] = 4 * number
    return frame


def format_rows(frames=range(1, FRAME_COUNT + 1), suffix="1,-1,-1,-1", tracks=COLORS):
    return "".join(f"{frame},{track},{40 * track - 31},9,16,40,{suffix}\n" for frame in frames for track in tracks)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def sequence(tmp_path):
    directory = write_text(tmp_path / "data" / "hall" / "gt" / "gt.txt", format_rows()).parents[1]
    (directory / "img1").mkdir()
    for number in range(1, FRAME_COUNT + 1):
        cv2.imwrite(directory / "img1" / f"{number:06}.png", draw_frame(number))
    return directory


@pytest.fixture
def video(tmp_path):
    writer = cv2.VideoWriter(tmp_path / "hall.avi", cv2.VideoWriter.fourcc(*"MJPG"), 20, (160, 64))
    for number in range(1, FRAME_COUNT + 1):
        writer.write(draw_frame(number))
    writer.release()
    return tmp_path / "hall.avi"


def load_source(path, **options):
    return load_dataset(path, sequence_config=SequenceConfig(**options))


def list_queries(source):
    return [source.dataset.names[index] for index in source.build_trials()[0].queries]


def test_frames_and_video_give_the_same_crops(sequence, video):
    archive = shutil.make_archive(sequence.parent / "clips", "zip", video.parent, video.name)
    tracks = sequence / "gt" / "gt.txt"
    for source in load_source(sequence), load_source(video, tracks=tracks), load_source(archive, tracks=tracks):
        assert list_queries(source) == [f"hall/{frame:06}_{track}.bmp" for frame in (10, 20, 30) for track in COLORS]
        crop = Images(source.dataset).read_image(source.dataset.names.index("hall/000020_2.bmp"))
        assert crop.shape == (40, 16, 3)
        assert np.allclose(crop[16, 8], COLORS[2], atol=12) and abs(crop[35:38].mean() - 80) < 2
    assert "30 frames (1.5 s) later" in source.protocol.description


def test_ids_are_local_unless_declared_global(sequence):
    for name in ("yard", "yard-DPM"):
        shutil.copytree(sequence, sequence.with_name(name))
    local, shared = load_source(sequence.parent), load_source(sequence.parent, ids=IdScope.GLOBAL)
    assert (len(set(local.dataset.person_ids)), len(set(shared.dataset.person_ids))) == (6, 3)
    assert (local.protocol.name, shared.protocol.name) == ("reassociation", "standard")
    assert "yard-DPM is ignored, because it repeats the frames of yard." in local.notes


def test_ground_truth_ignores_zero_confidence_and_other_classes(sequence):
    rows = format_rows(suffix="1,1,0.5", tracks=[1, 2]) + format_rows([10, 40], "0,1,1", [3])
    tracks = write_text(sequence / "gt" / "gt.txt", rows + format_rows([20, 50], "1,7,1", [3]))
    dataset = load_source(sequence).dataset
    assert set(dataset.person_ids) == {"hall:1", "hall:2"} and set(dataset.columns["visibility"]) == {"0.5"}
    source = load_source(sequence, tracks=tracks.copy(sequence.parent / "hall.txt"))
    assert len(list_queries(source)) == 8 and "can rank models but not state" in source.protocol.description


def test_boxes_are_clipped_and_empty_ones_ignored(sequence):
    extra_rows = "10,4,151,-9.4,30,40,1\n10,5,200,9,16,40,1\n10,6,20,9,0,40,1\n"
    write_text(sequence / "gt" / "gt.txt", format_rows() + extra_rows)
    source = load_source(sequence)
    assert Images(source.dataset).read_image(source.dataset.person_ids.index("hall:4")).shape == (30, 10, 3)
    assert "Boxes of hall that are empty or outside the frame are ignored: 2." in source.notes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (format_rows(range(1, 200)), "lacks 13 of the 19 frames"),
        (format_rows().replace(",9,", ",900,"), "empty or outside the frames"),
        (format_rows() + "10,1,5,5,16,40,1\n", "two boxes for track 1 in frame 10"),
        (format_rows() + "10,1,5,five,16,40\n", "line 181 is not a box"),
        ("frame,id,x1,y1,x2,y2\n" + format_rows(), "line 1 is not a box"),
        (format_rows(tracks=[-1]), "without track IDs"),
        (format_rows(tracks=[1]), "no query at a gap of 30"),
        (format_rows([1, 2]), "no box in a frame.*--stride"),
        ("", r"hall\.txt has no boxes\. Check the program"),
        ("frame,id,x,y,w,h\n", "has no boxes"),
    ],
)
def test_invalid_track_file_is_rejected(video, rows, message):
    with pytest.raises(UserError, match=message):
        load_source(video, tracks=write_text(video.with_suffix(".txt"), rows))


@pytest.mark.parametrize("header", ["frame,track,left,top,width,height,score", "Frame,Person,x,y,w,h,conf"])
def test_track_file_header_is_skipped(video, header):
    tracks = write_text(video.with_suffix(".txt"), f"{header}\n{format_rows(suffix='1')}")
    assert len(list_queries(load_source(video, tracks=tracks))) == 9


def test_video_without_tracks_is_named_in_the_error(video):
    with pytest.raises(UserError, match=r"^hall has no gt/gt\.txt.*--tracks"):
        load_source(video)


def test_tracks_that_miss_the_ground_truth_are_rejected(sequence):
    tracks = write_text(sequence.parent / "other.txt", format_rows().replace(",9,16,40,", ",50,16,10,"))
    with pytest.raises(UserError, match="track another video"):
        load_source(sequence, tracks=tracks)


def test_tracks_named_after_another_video_are_rejected(video):
    tracks = write_text(video.copy(video.with_stem("yard")).with_suffix(".txt"), format_rows())
    with pytest.raises(UserError, match="track another video"):
        load_source(video, tracks=tracks)


def test_missing_frame_and_truncated_video_are_rejected(sequence, video):
    (sequence / "img1" / "000040.png").unlink()
    with pytest.raises(UserError, match=r"^hall lacks 1 of the 6 frames .* such as frame 40"):
        load_source(sequence)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    with pytest.raises(UserError, match="truncated"):
        load_source(video, tracks=sequence / "gt" / "gt.txt")


def test_detections_report_recall_and_the_end_to_end_rate(sequence, tmp_path):
    rows = format_rows(tracks=[1, 2]) + format_rows([10, 40, 50], tracks=[3]) + format_rows([40, 50], tracks=[4])
    write_text(sequence / "det" / "det.txt", rows)
    (metadata,) = api.run(sequence, detections=True, workspace=tmp_path / "workspace")
    run = Workspace(tmp_path / "workspace").get_run(metadata)
    rates = compute_detection_rates(run)
    assert (len(run), run.metrics.cmc[0], rates.false_count) == (7, 1, 2)
    assert count_identities(load_source(sequence, detections=True).dataset) == len(COLORS)
    assert (rates.recall.value, rates.end_to_end.value) == pytest.approx((15 / 18, 7 / 9))


def test_rerun_joins_a_stored_dataset_that_has_its_frames(sequence, tmp_path):
    directory = tmp_path / "workspace"
    first, second, third = (api.run(sequence, gap=gap, workspace=directory)[0] for gap in (15, 30, 12))
    assert first.dataset_key == second.dataset_key != third.dataset_key
    assert [run.dataset_name for run in (first, second, third)] == ["hall-offset5", "hall-offset5", "hall-offset2"]
    text = repr(api.summary(workspace=directory))
    assert "reassociation protocol, gap 15:" in text and "protocol, gap 30:" in text and "other splits" not in text


def test_sweep_is_stored_and_runs_again_by_name(tmp_path):
    street, directory = write_street_sequence(tmp_path / "street", 20), tmp_path / "workspace"
    api.run(street, gap=[10, 60], workspace=directory)
    shutil.rmtree(street)
    (metadata,) = api.run("street", gap=30, workspace=directory)
    with pytest.raises(UserError, match="without the frames for a gap of 15"):
        api.run("street", gap=15, workspace=directory)
    with pytest.raises(UserError, match=r"their gaps differ, 10 and 60 frames.*--gap"):
        api.compare("histogram gap=10", "histogram gap=60", workspace=directory)
    (sweep,) = find_gap_sweeps(Workspace(directory).list_runs())
    assert (sweep.label, sweep.values) == ("histogram", [1, 3, 6])
    headline, *details = format_overview_findings(sweep.runs)
    assert headline.endswith(f"first in {sweep.runs[2].metrics.cmc[0]:.0%} of searches, 60 frames later.")
    assert "best" not in headline and f"{sweep.runs[0].metrics.cmc[0]:.0%} after 10 frames" in " ".join(details)
    assert "different gaps" in format_split_caveats(sweep.runs)[0]
    assert recommend_run(sweep.runs).run is sweep.runs[2]
    context = PageContext(sweep.runs, AmbiguityConfig.create(), sweep.runs)
    assert context.get_default_run(sweep.runs) is sweep.runs[2]
    assert context.get_default_run(sweep.runs[:2]) is sweep.runs[0]
    methods = {benchmark.protocol: list(benchmark.groups) for benchmark in group_benchmarks(sweep.runs)}
    assert methods == {f"reassociation, gap {gap}": ["histogram"] for gap in (10, 30, 60)}
    run = sweep.runs[1]
    columns = get_static_columns(run, None)
    assert {"sequence", "box_height", "overlap"} <= columns.keys() and "camera_pair" not in columns
    assert run.metrics.identity_count == 20 and not len(classify_top1(run).rows_by_value["own camera"])

    decision = api.decide(metadata, false_alarms=0.1, workspace=directory)
    is_impostor = run.query_results.candidates != run.first_matches[:, None]
    distances = 1 - np.nanmax(np.where(is_impostor, run.query_results.scores, np.nan), axis=1)
    assert 0.08 < (distances <= decision["tracker"]["cosine_distance"]).mean() <= 0.1
    assert decision["gallery_size"] == round((run.query_results.candidates >= 0).sum(axis=1).mean())


@pytest.mark.parametrize(
    ("header", "template"),
    [("bbox", '"[{0}, 8, 16, 32]"'), ("x,y,w,h", "{0},8,16,32"), ("xmin,ymin,xmax,ymax", "{0},8,{1},40")],
)
def test_manifest_rows_are_cropped_to_their_boxes(sequence, header, template):
    rows = "".join(
        f"img1/{frame:06}.png,{track},{frame},{template.format(40 * track - 32, 40 * track - 16)}\n"
        for frame in (1, 2)
        for track in COLORS
    )
    dataset = load_source(write_text(sequence / "boxes.csv", f"path,person,camera,{header}\n{rows}")).dataset
    assert len(set(dataset.names)) == 6
    for index, person_id in enumerate(dataset.person_ids):
        assert np.allclose(Images(dataset).read_image(index), np.full((32, 16, 3), COLORS[int(person_id)]), atol=3)
    with pytest.raises(UserError, match="empty or outside"):
        load_source(write_text(sequence / "boxes.csv", f"path,person,camera,{header}\n{rows.replace('8,', '800,')}"))


def test_local_and_global_ids_are_not_versions_of_one_dataset(sequence):
    rows = "".join(f"img1/{index + 1:06}.png,{index % 3 + 1},{index % 2}\n" for index in range(12))
    manifest = write_text(sequence / "crops.csv", f"path,person,camera\n{rows}")
    default, shared, local = (load_source(manifest, ids=ids).origin for ids in (None, IdScope.GLOBAL, IdScope.LOCAL))
    assert default == shared != local


def test_numeric_directories_need_a_scope(tmp_path):
    for camera in (1, 2):
        for track in COLORS:
            (directory := tmp_path / "data" / f"cam{camera}" / str(track)).mkdir(parents=True)
            for index in range(4):
                image = np.full((40, 16 + index, 3), COLORS[(track + camera) % 3 + 1], np.uint8)
                cv2.imwrite(directory / f"{index}.png", image)
    with pytest.raises(UserError, match=r"--ids global.*--ids local"):
        load_source(tmp_path / "data")
    assert len(set(load_source(tmp_path / "data", ids=IdScope.GLOBAL).dataset.person_ids)) == 3
    (metadata,) = api.run(tmp_path / "data", ids="local", workspace=tmp_path / "workspace")
    run = Workspace(tmp_path / "workspace").get_run(metadata)
    assert (len(run), run.metrics.map) == (6, 1)
    assert ((run.query_results.candidates >= 0).sum(axis=1) == 6).all()
