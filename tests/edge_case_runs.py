"""A workspace of tiny synthetic runs, one per edge case."""

import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from core import api
from core.datasets.dataset import Dataset, Rule
from core.datasets.protocols import build_role_protocol
from core.datasets.synthetic import synthetic_source
from core.datasets.variants import build_source

MARKUP_NAME = r"<b>λ|é\_=1 *x* {0}"
PRIVATE_TOKEN = "Zq"
"""Occurs in every file name and person ID of the datasets that have images."""


def make_source(name, identity_count, rule=None, has_cameras=True, **columns):
    """Each identity has two queries and four gallery images, in three cameras. Identity 0 has no match."""
    person, shot = np.divmod(np.arange(6 * identity_count), 6)
    encoded_images = synthetic_source(3 * identity_count, seed=len(name)).dataset.encoded_images
    labels = [f"{PRIVATE_TOKEN}{'x' if p == 0 and s >= 2 else ''}{p}" for p, s in zip(person, shot, strict=True)]
    dataset = Dataset(
        name,
        [f"{PRIVATE_TOKEN}-{p}-{s}.png" for p, s in zip(person, shot, strict=True)],
        labels,
        [f"cam{p % 3 + 1}" if has_cameras else "" for p in person + shot // 2 + (shot == 3) * 2],
        encoded_images,
        is_synthetic=True,
        columns={"role": ["query" if s < 2 else "gallery" for s in shot]}
        | {column: [value] * len(labels) for column, value in columns.items()},
    )
    return build_source("manifest", [replace(build_role_protocol(dataset), rule=rule or Rule())])


def make_features(identity_count, noise=1.0, seed=0):
    random = np.random.default_rng(seed)
    person, shot = np.divmod(np.arange(6 * identity_count), 6)
    values = random.normal(size=(identity_count, 12))[person] + noise * random.normal(size=(6 * identity_count, 12))
    names = np.array([f"{PRIVATE_TOKEN}-{p}-{s}.png" for p, s in zip(person, shot, strict=True)])
    masks = {"query": shot < 2, "gallery": shot >= 2}
    arrays = {"f": values, "names": names}
    return {f"{subset}_{key}": array[mask] for subset, mask in masks.items() for key, array in arrays.items()}


def make_distances(identity_count, **options):
    arrays = make_features(identity_count, **options)
    queries, gallery = arrays.pop("query_f"), arrays.pop("gallery_f")
    return arrays | {"distmat": np.linalg.norm(queries[:, None] - gallery, axis=2)}


def store_edge_case_runs(workspace):
    with tarfile.open(Path(__file__).parent / "core/workspace/format-1.tar.xz") as archive:
        archive.extractall(workspace, filter="data")

    def import_run(name, results, dataset=None, **options):
        api.import_results(results, dataset=dataset, name=name, workspace=workspace, **options)

    standard_source, matrix_result = make_source("usual", 36), make_distances(36)
    import_run("same", make_features(36), standard_source, tags={"epoch": 1})
    import_run(MARKUP_NAME, make_features(36), standard_source, tags={"epoch": 2, "<i>": "|"})
    import_run("re-ranked", make_features(36), standard_source, rerank=True, centre_cameras=True)
    import_run("other cameras", make_features(36), standard_source, protocol="other-cameras-only")
    import_run("pooled", make_features(36), standard_source, pool_people=True, metric="euclidean")
    import_run(
        "ranks",
        matrix_result | {"distmat": matrix_result["distmat"].argsort().argsort() + 1},
        standard_source,
        kind="ranks",
    )
    import_run(
        "masked",
        matrix_result | {"distmat": np.where(matrix_result["distmat"] > 4, np.inf, matrix_result["distmat"])},
        standard_source,
    )

    small_source = make_source(MARKUP_NAME, 8, has_cameras=False)
    import_run("same", make_features(8), small_source)
    import_run("all right", make_features(8, noise=0.01), small_source)
    import_run(
        "all wrong",
        (exact_result := make_distances(8, noise=0.01)) | {"distmat": 99 - exact_result["distmat"]},
        small_source,
    )
    import_run("own cameras", make_features(8) | {"query_cam": [1] * 16, "gallery_cam": [1, 2] * 16}, small_source)
    api.run(small_source, "histogram", settings={"stripes": [1, 2]}, fuse=True, workspace=workspace)

    import_run(
        "people",
        make_features(32),
        make_source("counted", 32, Rule(colocated_cameras=(("cam3", "cam2"),), rank_identities=True)),
    )
    import_run("tracklets", make_features(12), make_source("video", 12, tracklet="1"))
    import_run("as one", make_features(12), make_source("multi-shot", 12, Rule(pool_queries=True)), metric="euclidean")

    random = np.random.default_rng(0)
    import_run("diagonal", {"distmat": random.random((40, 40)) - np.eye(40) / 3}, diagonal=True)
    import_run("two", {"distmat": random.random((2, 2))}, diagonal=True)
    labels = dict.fromkeys(["query_label", "gallery_label"], np.arange(1, 7))
    import_run("no pictures", labels | {"ranks": random.random((6, 6)).argsort() + 1})
    return workspace
