import pytest
import typer

from benchmarks import reproduce
from core.datasets.synthetic import synthetic_source, write_dataset

CURVE = [rank / 100 for rank in range(1, 101)]
RECORD = {
    "algorithm": "sdalf",
    "trials": 2,
    "queries": 40,
    "cmc": CURVE,
    "bands": {
        "low": {"count": 0, "cmc": None},
        "medium": {"count": 30, "cmc": CURVE},
        "high": {"count": 10, "cmc": [1.0] * 100},
    },
}


def get_rows(table):
    return list(zip(*(column.cells for column in table.columns), strict=True))


def test_cmc_table_has_a_published_row_only_for_published_algorithms():
    measured, published, unpublished = get_rows(reproduce.build_cmc_table([RECORD, RECORD | {"algorithm": "ci"}]))
    assert measured == ("sdalf", "ours", "1.0", "5.0", "10.0", "15.0", "20.0")
    assert published[1:3] == ("published", "19.87")
    assert unpublished[:2] == ("ci", "ours")


def test_band_tables_show_percentages_and_no_cmc_for_an_empty_band():
    assert get_rows(reproduce.build_band_table([RECORD]))[0][2:] == ("0.0", "75.0", "25.0", "5.0")
    low, medium, _ = get_rows(reproduce.build_band_cmc_table([RECORD]))
    assert low[1:4] == ("low", "0", reproduce.UNKNOWN)
    assert medium[1:7] == ("medium", "30", "1.0", "2.0", "5.0", "10.0")


def test_dataset_other_than_viper_is_rejected(tmp_path, capsys):
    with pytest.raises(typer.Exit):
        reproduce.main(
            write_dataset(synthetic_source(identity_count=4), tmp_path / "dataset"), workspace=tmp_path / "runs"
        )
    assert "published figures are for VIPeR" in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()
