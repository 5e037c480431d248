from operator import ne
from pathlib import Path

from core.datasets.images import Images
from core.datasets.loading import load_dataset
from core.datasets.synthetic import synthetic_source, write_dataset
from core.datasets.synthetic.campus import campus_source


def test_seed_determines_the_images():
    first, repeated, reseeded = (synthetic_source(6, seed).dataset for seed in (0, 0, 1))
    assert first.key == repeated.key != reseeded.key
    assert len(set(first.encoded_images)) == 12
    assert Images(first).read_image(0).shape == (128, 48, 3)


def test_campus_has_four_label_errors():
    dataset = campus_source(5).dataset
    true_ids = [str(int(Path(name).name[:4])) for name in dataset.names]
    assert sum(map(ne, true_ids, dataset.person_ids, strict=True)) == 4


def test_written_dataset_round_trips(tmp_path):
    source = synthetic_source(10)
    loaded = load_dataset(write_dataset(source, tmp_path / "example"))
    assert loaded.dataset.is_synthetic
    assert (loaded.dataset.name, loaded.dataset.key) == (source.dataset.name, source.dataset.key)
    assert [trial.key for trial in loaded.build_trials()] == [trial.key for trial in source.build_trials()]


def test_a_manifest_of_synthetic_images_is_synthetic(tmp_path):
    write_dataset(synthetic_source(2), tmp_path / "set")
    rows = (f"set/camera_{camera}/000{person}.png,{person}" for camera in (1, 2) for person in (1, 2))
    (tmp_path / "a.csv").write_text("\n".join(["path,person", *rows]))
    assert load_dataset(tmp_path / "a.csv").dataset.is_synthetic
