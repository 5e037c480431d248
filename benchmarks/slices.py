"""The cost of slices and the label audit, during an import and on the Mistakes page."""

import itertools
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import MARKET_GALLERY_SIZE, MARKET_QUERY_COUNT, write_dataset_features, write_labeled_features
from benchmarks.pages import open_page, time_redraw
from benchmarks.timing import Timing, print_header, print_row, time_call
from core import api
from core.ambiguity.descriptors import compute_appearance_descriptors
from core.analysis.slices.discovery import find_weak_slices
from core.audit.label_issues import find_issues_from_ranking, find_label_issues
from core.datasets.images import Images, resize_image
from core.datasets.loading import load_dataset
from core.features import copies, quality
from core.parallel import map_in_threads, split_range
from core.ranking.scores import FeatureScores
from core.workspace.workspace import Workspace
from tests.browser import get_slider, launch_chromium, serve_dashboard, wait_until_idle

_SHAPES = {"Market-1501": (MARKET_QUERY_COUNT, MARKET_GALLERY_SIZE, 2048), "MSMT17": (11_659, 82_161, 512)}


def time_audit(temp_directory: Path) -> None:
    for title, shape in _SHAPES.items():
        print_header("Audit and slices at {}'s size, {:,} x {:,} with {:,} values (synthetic)".format(title, *shape))
        arrays = dict(np.load(write_labeled_features(temp_directory / "features.npz", *shape)))
        total = time_call(partial(api.import_results, arrays, name=title, workspace=temp_directory))
        run = Workspace(temp_directory).get_run(title)
        (result,), scores = run.results, FeatureScores(arrays["query_f"], arrays["gallery_f"])
        timing = time_call(partial(find_label_issues, run.labels, result.trial, scores, result.ranking), 3)
        baseline = "the rest of the import", Timing(total.seconds - timing.seconds)
        print_row("Label issues from features", timing, *baseline)
        timing = time_call(partial(find_issues_from_ranking, run.labels, result.trial, result.ranking))
        print_row("Label issues from the ranking", timing, *baseline)
        print_row("Weak slices, uncached", time_call(partial(find_weak_slices, run)), *baseline)


def time_image_descriptors(market: Path) -> None:
    print_header("Image quality metrics and duplicate detection")
    dataset = load_dataset(market).dataset
    images = map_in_threads(Images(dataset).read_image, range(len(dataset)))

    def describe_batch(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        resized = np.stack([resize_image(image, quality.IMAGE_SIZE) for image in images[rows]])
        return copies.compute_signatures(resized), np.array(list(map(copies.compute_checksum, images[rows])))

    def detect_duplicates() -> None:
        batches = map_in_threads(describe_batch, split_range(len(images), 64))
        copies.find_duplicates(*map(np.concatenate, zip(*batches, strict=True)))

    timing, total = time_call(detect_duplicates, 3), time_call(partial(compute_appearance_descriptors, dataset), 3)
    print_row(f"{len(images):,} images", timing, "the other descriptors", Timing(total.seconds - timing.seconds))


def time_slicing(market: Path, temp_directory: Path) -> None:
    features = write_dataset_features(market, temp_directory / "model.npz", 128)
    api.import_results(features, dataset=market, workspace=temp_directory)
    print_header("The Mistakes page at Market-1501's size")
    with serve_dashboard(temp_directory) as url, launch_chromium() as browser:
        with open_page(browser, f"{url}/ambiguity") as (page, _):
            slider_timing = time_redraw(page, lambda: get_slider(page, "M (answers").press("ArrowRight"), "keydown", 9)
        with open_page(browser, f"{url}/mistakes", ".rl-rates") as (page, _):
            combobox = page.get_by_role("combobox", name="Slice by")
            wait_until_idle(page)
            combobox.scroll_into_view_if_needed()  # scrolling would close its list
            titles = itertools.cycle(["Sharpness of the query", "Number of true matches", "Camera of the query"])

            def select_column() -> None:
                combobox.press("ArrowDown")
                page.get_by_role("option", name=next(titles), exact=True).click()

            timing = time_redraw(page, select_column, "pointerup", 9)
            print_row("Change the slice", timing, "change M on Ambiguity", slider_timing)
