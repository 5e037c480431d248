"""Compare each protocol's metrics, from file names onward, with a reference implementation of its published rule."""

import io
import json
from collections import namedtuple
from dataclasses import replace
from functools import partial
from itertools import product
from zlib import crc32

import numpy as np
import pytest
from scipy.io import savemat

from core.datasets.dataset import Rule, Trial
from core.datasets.loading import load_dataset
from core.datasets.name_parsing import parse_image_names
from core.errors import UserError
from core.postprocess.chain import apply_steps
from core.ranking.ranker import rank_trial
from core.ranking.scores import FeatureScores, MatrixScores
from tests.example_files import write_zip
from tests.reference.ranking import compute_query_metrics

Sample = namedtuple("Sample", "path person camera extra", defaults=[None])
TEST_IDS, TRAIN_IDS = range(1, 9), range(20, 23)


def compute_feature(path):
    return np.random.default_rng(crc32(path.rpartition("/")[2].encode() + path.encode()[:9])).normal(size=4)


def encode_matlab(**variables):
    savemat(file := io.BytesIO(), variables)
    return file.getvalue()


@pytest.fixture
def load_zip(tmp_path):
    def load_zip(samples, files=None, layout=None):
        entries = {sample.path: sample.path for sample in samples} | (files or {})
        return load_dataset(write_zip(tmp_path / "set.zip", entries), layout)

    return load_zip


def is_ignored_by_market(query, image):
    return image.person == -1 or (image.person, image.camera) == (query.person, query.camera)


def compute_distance(query, image):
    return ((compute_feature(query.path) - compute_feature(image.path)) ** 2).sum()


def compute_reference(
    queries, gallery, is_ignored=is_ignored_by_market, distance_function=compute_distance, rank_identities=False
):
    """Return each query's [first rank, AP, INP], keyed by path."""
    metrics = {}
    for query in queries:
        ranked = sorted(
            (image for image in gallery if not is_ignored(query, image)), key=partial(distance_function, query)
        )
        rank, precision, _, penalty = compute_query_metrics([image.person == query.person for image in ranked])
        if rank:
            rank = len({image.person for image in ranked[:rank]}) if rank_identities else rank
            metrics[query.path] = pytest.approx([rank, precision, penalty])
    assert metrics
    return metrics


def compute_metrics(source, protocol=None, trial=0, directory="", as_matrix=False):
    dataset, paths = source.dataset, [directory + name for name in source.dataset.names]

    def compute_scores(queries, gallery):
        scores = FeatureScores(
            *(np.array([compute_feature(paths[i]) for i in subset]) for subset in (queries, gallery)), "euclidean"
        )
        return MatrixScores(-scores.compute_block(slice(None)), higher_is_better=False) if as_matrix else scores

    ranked, scores = apply_steps(dataset, source.select_protocol(protocol).build_trials()[trial], compute_scores, {})
    matches = rank_trial(dataset, ranked, scores).matches
    rows = zip(matches.first_ranks, matches.average_precisions, matches.inverse_negative_penalties, strict=True)
    return {paths[query]: list(row) for query, row in zip(ranked.queries, rows, strict=True) if row[0]}


def get_paths(source, indices):
    return {source.dataset.names[index] for index in indices}


def assert_train_images(source, samples, protocol=None):
    trial = source.select_protocol(protocol).build_trials()[0]
    assert get_paths(source, trial.train) == {sample.path for sample in samples}


def assert_names_parse(samples, layout, check_file_names=True):
    """Assert that the labels parsed from the names group the images as the ground truth does."""
    for template in ["/data/{path}", "{file}"] if check_file_names else ["/data/{path}"]:
        parsed = parse_image_names(
            [template.format(path=sample.path, file=sample.path.rpartition("/")[2]) for sample in samples]
        )
        assert parsed.layout == layout
        for actual, expected in (
            (parsed.person_ids, [s.person for s in samples]),
            (parsed.cameras, [s.camera for s in samples]),
        ):
            assert len(set(zip(actual, expected, strict=True))) == len(set(actual)) == len(set(expected))


def make_msmt17_samples(directory, person_ids):
    return [
        Sample(f"{directory}/{p:04}/{p:04}_{n:03}_{c:02}_0303noon_0006_2{'_ex' if n == 2 else ''}.jpg", p, c)
        for p, (n, c) in product(person_ids, enumerate([1, 1, 1, 12, 12, 5]))
    ]


@pytest.mark.parametrize("directories", [("train", "test"), ("mask_train_v2", "mask_test_v2")])
def test_msmt17_follows_its_lists(directories, load_zip):
    train, test = make_msmt17_samples(directories[0], range(3)), make_msmt17_samples(directories[1], range(8))
    lists = {"train": train[::2], "val": train[1::2], "query": test[::3], "gallery": test[1::3] + test[2::3]}
    files = {
        f"list_{role}.txt": "".join(f"{sample.path.partition('/')[2]} {sample.person}\n" for sample in samples)
        for role, samples in lists.items()
    }
    source = load_zip(train + test, files)
    assert compute_metrics(source) == compute_reference(lists["query"], lists["gallery"])
    assert_train_images(source, lists["train"])
    assert len(set(source.dataset.person_ids)) == 11
    assert_names_parse(test, "MSMT17")
    with pytest.raises(UserError, match=r"list_query\.txt lists 0000/"):
        load_zip(train + test[1:], files)

    fallback = load_zip(train + test)
    assert fallback.protocol.name == "unofficial" and "list_query.txt" in fallback.protocol.description
    assert compute_metrics(fallback) == compute_reference(test[::6] + test[3::6] + test[5::6], test)


def test_msmt17_in_person_directories_or_a_manifest(load_zip):
    train, queries, gallery = (make_msmt17_samples(directory, range(6)) for directory in ("train", "query", "gallery"))
    samples = train + queries[::3] + gallery
    manifest = "path,person,role\n" + "".join(f"{s.path},{s.person},{s.path.partition('/')[0]}\n" for s in samples)
    for files in (
        {sample.path: "copy" for sample in make_msmt17_samples("train_all", range(6))},
        {"manifest.csv": manifest},
    ):
        source = load_zip(samples, files)
        assert compute_metrics(source) == compute_reference(queries[::3], gallery)
        assert_train_images(source, train)


@pytest.mark.parametrize(
    "directories", [("image_train/", "image_query/", "image_test/"), ("train/v", "query/v", "gallery/v")]
)
def test_veri(directories, load_zip):
    train, queries, gallery = (
        [
            Sample(f"{directory}{f'{p:04}/' if directory.endswith('v') else ''}{p:04}_c{c:03}_{n:08}_0.jpg", p, c)
            for p, c, n in product(person_ids, (2, 11, 20), frames)
        ]
        for directory, person_ids, frames in zip(
            directories, (TRAIN_IDS, TEST_IDS, TEST_IDS), ((0, 5), (0,), (0, 5)), strict=True
        )
    )
    source = load_zip(train + queries + gallery)
    assert source.layout == "VeRi-776"
    assert compute_metrics(source) == compute_reference(queries, gallery)
    assert compute_metrics(source, "other cameras only") == compute_reference(
        queries, gallery, lambda q, g: q.camera == g.camera
    )
    assert_train_images(source, train)


@pytest.mark.parametrize("file_format", ["mat", "json"])
def test_cuhk03_new_protocol(file_format, load_zip):
    samples = [
        Sample(f"images_labeled/{pair}_{p:03}_{1 + (n > 5)}_{n:02}.png", (pair, p), n > 5)
        for pair, p, n in product((1, 2, 5), (1, 2, 3), (1, 2, 3, 6, 10))
    ]
    rows = {"train": range(10), "query": [n for n in range(10, 45) if n % 5 in (1, 4)]}
    rows["gallery"] = sorted(set(range(10, 45)) - set(rows["query"]))
    subsets = {role: [samples[row] for row in indices] for role, indices in rows.items()}
    if file_format == "mat":
        names = np.array([[sample.path.partition("/")[2]] for sample in samples], object)
        content = encode_matlab(filelist=names, **{f"{role}_idx": np.add(indices, 1) for role, indices in rows.items()})
        files = {"cuhk03_new_protocol_config_labeled.mat": content}
    else:
        split = {role: [[f"C:\\reid\\{sample.path}", 0, 0] for sample in subset] for role, subset in subsets.items()}
        files = {"splits_new_labeled.json": json.dumps([split])}
    files |= {sample.path.replace("labeled", "detected"): "other box" for sample in samples[1:]}
    with pytest.raises(UserError, match=r"(?s)cuhk03-detected for .*44 images of 9 people.*cuhk03-labeled"):
        load_zip(samples, files)
    source = load_zip(samples, files, "cuhk03-labeled")
    assert compute_metrics(source, directory="images_labeled/") == compute_reference(
        subsets["query"], subsets["gallery"]
    )
    assert len(source.build_trials()[0].train) == 10
    assert load_zip(samples, files, "cuhk03-detected").protocol.description.startswith("Not the published protocol")
    assert_names_parse(samples, "CUHK03")


@pytest.mark.parametrize("paths", [("occluded_body_images/{p:03}", "whole_body_images/{p:03}"), ("query", "gallery")])
def test_occluded_reid(paths, load_zip):
    queries, gallery = (
        [Sample(f"{directory.format(p=p)}/{p:03}_{n:02}.tif", p, directory) for p, n in product(TEST_IDS, (1, 2, 3))]
        for directory in paths
    )
    source = load_zip(queries + gallery)
    assert compute_metrics(source) == compute_reference(queries, gallery)
    assert len(compute_metrics(source, "halves")) == len(queries) // 2


def test_prcc(load_zip):
    camera_a, camera_b, camera_c = (
        [Sample(f"test/{v}/{p:03}/cropped_rgb{n:03}.jpg", p, v) for p, n in product(TEST_IDS, (1, 4))] for v in "ABC"
    )
    train, val = (
        [Sample(f"{role}/{p:03}/{v}_cropped_rgb001.jpg", p, v) for p, v in product(TRAIN_IDS, "ABC")]
        for role in ("train", "val")
    )
    source = load_zip(camera_a + camera_b + camera_c + train + val)
    assert (
        compute_metrics(source) == compute_metrics(source, "clothes-changing") == compute_reference(camera_c, camera_a)
    )
    assert compute_metrics(source, "same-clothes") == compute_reference(camera_b, camera_a)
    assert compute_metrics(source, "general") == compute_reference(camera_b + camera_c, camera_a)
    assert_train_images(source, train)
    galleries = [
        get_paths(source, trial.gallery)
        for trial in source.select_protocol("clothes-changing-single-shot").build_trials()
    ]
    assert len(galleries) == 10 and len(set(map(frozenset, galleries))) > 5
    sampled = [sample for sample in camera_a if sample.path in galleries[3]]
    assert sorted(sample.person for sample in sampled) == list(TEST_IDS)
    assert compute_metrics(source, "clothes-changing-single-shot", 3) == compute_reference(camera_c, sampled)
    assert_names_parse(camera_a + camera_c + train, "PRCC", check_file_names=False)


@pytest.mark.parametrize("has_manifest", [False, True])
def test_ltcc_and_an_outfit_column(has_manifest, load_zip):
    name = "{role}/{p}.{o}.{c}.png" if has_manifest else "{role}/{p:03}_{o}_c{c}_015833.png"
    queries, gallery = (
        [
            Sample(name.format(role=role, p=p, o=o, c=c), p, c, o)
            for p in TEST_IDS
            for o, c in product((1, 2, 11)[: 1 + p % 3], (1, 12))
        ]
        for role in ("query", "test")
    )
    rows = [f"{s.path};{s.person};{s.camera};{s.path.partition('/')[0]};{s.extra}" for s in queries]
    rows += [f"{s.path};{s.person};{s.camera};test;{s.extra}.0" for s in gallery]
    source = load_zip(
        queries + gallery, {"manifest.csv": "\n".join(["path;person;cam;role;Outfit", *rows])} if has_manifest else {}
    )
    assert source.protocol.name == "general"
    assert compute_metrics(source) == compute_reference(queries, gallery)
    for protocol, ignore_same_outfit in ("clothes-changing", True), ("same-clothes", False):

        def is_ignored(query, image, ignore_same_outfit=ignore_same_outfit):
            return is_ignored_by_market(query, image) or (
                query.person == image.person and (query.extra == image.extra) == ignore_same_outfit
            )

        assert compute_metrics(source, protocol) == compute_reference(queries, gallery, is_ignored)
    if not has_manifest:
        assert_names_parse(gallery, "LTCC")


@pytest.mark.parametrize(
    ("protocol", "cameras", "shot_count"),
    [("all-search", (1, 2, 4, 5), 1), ("indoor-search", (1, 2), 1), ("all-search-multi-shot", (1, 2, 4, 5), 10)],
)
def test_sysu_with_official_gallery_samples(protocol, cameras, shot_count, load_zip):
    samples = [
        Sample(f"cam{c}/{p:04}/{n:04}.jpg", p, c, n)
        for c, p in product(range(1, 7), range(1, 10))
        for n in range(1, 3 if c in (3, 6) else 12)
        if (p + c) % 5
    ]
    rng, orders = np.random.default_rng(0), np.empty((6, 1), object)
    for camera in range(6):
        orders[camera, 0] = np.empty((9, 1), object)
        for person in range(9):
            orders[camera, 0][person, 0] = rng.permuted(np.tile(np.arange(1, 12), (10, 1)), axis=1)
    files = {"exp/test_id.txt": "1,2,3,4,5,6", "exp/train_id.txt": "7", "exp/val_id.txt": "8\n"}
    source = load_zip(samples, files | {"exp/rand_perm_cam.mat": encode_matlab(rand_perm_cam=orders)})
    queries = [sample for sample in samples if sample.person <= 6 and sample.camera in (3, 6)]
    full_gallery = [sample for sample in samples if sample.person <= 6 and sample.camera in cameras]
    gallery = [
        sample
        for sample in full_gallery
        if sample.extra in orders[sample.camera - 1, 0][sample.person - 1, 0][9, :shot_count]
    ]
    expected = compute_reference(queries, gallery, lambda q, g: (q.camera, g.camera) == (3, 2), rank_identities=True)
    assert compute_metrics(source, protocol, 9) == expected
    assert_train_images(source, [sample for sample in samples if sample.person in (7, 8)], protocol)
    assert len(load_zip(samples, files).select_protocol(protocol).build_trials()[0].gallery) == len(gallery)

    names = [sample.path for sample in queries + gallery]
    assert parse_image_names(names, query_count=len(queries)).rule == source.protocol.rule
    assert parse_image_names(sorted(names), query_count=len(queries)).layout == "one folder per camera"
    with pytest.raises(UserError, match="person IDs or track IDs"):  # without its lists, it is a generic layout
        load_zip(samples)


def test_regdb(load_zip):
    visible, thermal = (
        [
            Sample(f"{modality}/{p}/male_front_{modality[0].lower()}_{n:05}_{p}.bmp", p, modality)
            for p, n in product(TEST_IDS, (7, 9))
        ]
        for modality in ("Visible", "Thermal")
    )
    test_ids_by_trial = {1: (1, 2, 3, 4), 2: (2, 4, 6, 8)}
    files = {
        f"idx/test_visible_{trial}.txt": "".join(
            f"{s.path} {ids.index(s.person)}\n" for s in visible if s.person in ids
        )
        for trial, ids in test_ids_by_trial.items()
    }
    source = load_zip(visible + thermal, files)
    first, second = (
        [sample for sample in subset if sample.person in test_ids_by_trial[2]] for subset in (visible, thermal)
    )
    assert compute_metrics(source, "visible-to-thermal", 1) == compute_reference(first, second)
    assert compute_metrics(source, "thermal-to-visible", 1) == compute_reference(second, first)
    assert_train_images(source, [sample for sample in visible + thermal if sample.person > 4])


def make_tracklet_distance(frames, pool_features):
    def compute_pooled_distance(query, image):
        first, second = ([frame for frame in frames if frame[1:] == sample[1:]] for sample in (query, image))
        if not pool_features:
            return np.mean([compute_distance(*pair) for pair in product(first, second)])
        means = [np.mean([compute_feature(frame.path) for frame in tracklet], axis=0) for tracklet in (first, second)]
        return ((means[0] - means[1]) ** 2).sum()

    return compute_pooled_distance


@pytest.mark.parametrize("has_name_list", [False, True])
def test_mars(has_name_list, load_zip):
    frames = [
        Sample(f"bbox_test/{label}/{label}C{c}T{t:04}F{f:03}.jpg", p, c, t)
        for p, label in [(-1, "00-1"), *((p, f"{p:04}") for p in range(5))]
        for c, t, f in product((1, 5), (1, 2), (1, 2, 3))
    ]
    tracklets, train = frames[1::3], [Sample("bbox_train/0009/0009C1T0001F001.jpg", 9, 1)]
    rows = [10, 11, 14, 20, 23]
    table = [[3 * row + 1, 3 * row + 3, sample.person, sample.camera] for row, sample in enumerate(tracklets)]
    files = {
        "info/tracks_test_info.mat": encode_matlab(track_test_info=table),
        "info/query_IDX.mat": encode_matlab(query_IDX=rows),
    }
    if has_name_list:
        files["info/test_name.txt"] = "\r\n".join(frame.path.rpartition("/")[2] for frame in frames)
    source, distance = load_zip(train + frames, files), make_tracklet_distance(frames, pool_features=True)
    queries = [tracklets[row - 1] for row in rows]
    assert compute_metrics(source) == compute_reference(queries, tracklets, distance_function=distance)
    gallery = [tracklet for tracklet in tracklets if tracklet not in queries]
    assert compute_metrics(source, "queries-apart") == compute_reference(queries, gallery, distance_function=distance)
    assert_train_images(source, train)
    assert compute_metrics(load_zip(train + frames)) == compute_reference(
        tracklets[8::2], tracklets, distance_function=distance
    )
    assert_names_parse(frames, "MARS")
    with pytest.raises(UserError, match="info/t"):
        load_zip(train + frames[:-1], files)


@pytest.mark.parametrize("as_matrix", [False, True])
def test_tracklet_column_pools_frames(as_matrix, load_zip):
    frames = [Sample(f"{p}{t}/f{n}.png", p, "", t) for p, t, n in product(TEST_IDS, "abc", (9, 10, 11))]
    manifest = "path,person,tracklet\n" + "".join(f"{s.path},{s.person},{s.extra}\n" for s in frames)
    source = load_zip(frames, {"manifest.csv": manifest})
    test_ids = {int(source.dataset.person_ids[query]) for query in source.build_trials()[0].queries}
    middle_frames = [sample for sample in frames[1::3] if sample.person in test_ids]
    gallery = middle_frames[1::3] + middle_frames[2::3]
    distance = make_tracklet_distance(frames, pool_features=not as_matrix)
    assert compute_metrics(source, as_matrix=as_matrix) == compute_reference(
        middle_frames[::3], gallery, lambda q, g: False, distance
    )
    assert len(compute_metrics(source, "single-frames")) == 3 * len(test_ids)


def test_cuhk01_multi_shot(load_zip):
    samples = [Sample(f"{p:04}{n:03}.png", p, n > 2) for p, n in product(range(1, 21), (1, 2, 3, 4))]
    source = load_zip(samples)
    test_ids = {int(source.dataset.person_ids[query]) for query in source.build_trials()[0].queries}
    queries, gallery = ([sample for sample in samples[start::4] if sample.person in test_ids] for start in (1, 3))
    expected = compute_reference(
        queries, gallery, distance_function=make_tracklet_distance(samples, pool_features=False)
    )
    assert compute_metrics(source, "multi-shot") == expected
    assert compute_metrics(source, "other-cameras-only") == compute_metrics(source)


def test_train_rows_are_the_gallery_when_identities_overlap(load_zip):
    train, test = ([Sample(f"{p}/{n}.jpg", p, n) for p, n in product(TEST_IDS, shots)] for shots in ((1, 2), (3,)))
    rows = [
        f"{sample.path},t{sample.person},{role}"
        for role, subset in (("train", train), ("test", test[1:]))
        for sample in subset
    ]

    def make_manifest(rows):
        return {"metadata.csv": "\n".join(["path,identity,split", *rows, "gone.jpg,unknown,", "1/3.jpg,Unknown,test"])}

    source = load_zip(train + test, make_manifest(rows))
    assert compute_metrics(source) == compute_reference(test[1:], train)
    assert_train_images(source, [])
    assert any("'unknown'" in note and note.endswith(": 2.") for note in source.notes)
    with pytest.raises(UserError, match="only 1 of the 7 test identities"):
        load_zip(train + test, make_manifest(rows[:4] + rows[16:]))


def test_query_never_matches_a_duplicate_of_its_image(load_zip):
    queries, gallery = (
        [Sample(f"{role}/{p}/{n}.jpg", p, "", n) for p, n in product(TEST_IDS, shots)]
        for role, shots in (("query", "a"), ("gallery", "bcd"))
    )
    duplicates = {sample.path: f"query/{sample.person}/a.jpg" for sample in gallery if sample.extra == "c"}
    expected = compute_reference(queries, gallery, lambda q, g: q.person == g.person and g.extra == "c")
    assert compute_metrics(load_zip(queries + gallery, duplicates)) == expected


@pytest.mark.parametrize("pool_identities", [False, True])
def test_unknown_outfits_and_excluded_cameras_are_ignored(pool_identities, load_zip):
    samples = [Sample(f"{p}_{c}.png", p, c, "" if (p, c) == (2, 2) else c) for p, c in product(TEST_IDS, (1, 2))]
    samples += [Sample(f"{p}_{c}.png", p, c, c) for p, c in product(TRAIN_IDS, (1,))]
    rows = [f"{s.path},{s.person},{s.camera},{s.extra},{role}" for s in samples for role in ("query", "gallery")]
    source = load_zip(samples, {"manifest.csv": "\n".join(["path,person,camera,outfit,role", *rows])})
    assert "Images with no outfit, which the outfit protocols ignore: 1." in source.notes
    expected = compute_reference(
        samples, samples, lambda q, g: q.person == g.person and (q == g or "" in (q.extra, g.extra))
    )
    assert compute_metrics(source, "clothes-changing") == expected
    protocol = source.select_protocol("other-cameras-only").protocol
    protocol = replace(protocol, rule=replace(protocol.rule, pool_identities=pool_identities))
    assert compute_metrics(replace(source, protocol=protocol)) == compute_reference(
        samples, samples, lambda q, g: q.camera == g.camera
    )


def test_rule_json_and_trial_key_are_stable():
    rule = Rule(True, True, True, "other", True, (("3", "2"),), True)
    assert rule.to_json() == (
        '{"pool_people": true, "pool_queries": true, "pool_tracklets": true, "outfit": "other", '
        '"other_cameras": true, "same_place": [["3", "2"]], "count_people": true}'
    )
    assert Rule.from_json(rule.to_json()) == rule and Rule().to_json() == "{}"
    assert Trial(1, np.array([0]), np.array([2, 1]), np.array([3]), rule).key == "c409ed6c8432e9be502a"
