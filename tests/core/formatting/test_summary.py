from core import api
from tests.noisy_runs import import_noisy_run


def test_summary_fits_80_columns_and_escapes_html(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    long_name = "resnet50_ibn_a_<b>_market1501_triplet_cosine_warmup_checkpoint_120"
    run = import_noisy_run(tmp_path, long_name, 0.7, tags={"epoch": 120})
    import_noisy_run(tmp_path, "short", 0.9)
    import_noisy_run(tmp_path, "pooled", 0.9, pool_people=True)
    summary = api.summary(tmp_path, measure="margin")
    lines = repr(summary).splitlines()
    assert max(map(len, lines)) <= 80
    assert f"{summary[0]['map']:.1%}" in next(line for line in lines if line.startswith("resnet50"))
    first_column = "".join(line.partition(" ")[0] if "%" in line else line.replace(" ", "") for line in lines)
    assert f"{long_name}(epoch=120)" in first_column
    assert sum("protocol" in line for line in lines) == 2 and "&lt;b&gt;" in summary._repr_html_()
    assert summary[0]["tags"] == {"epoch": 120} and "epoch=120" in repr(run)
    assert summary[0]["rank1_interval"][0] < summary[0]["cmc"][0] < summary[0]["rank1_interval"][1]
    assert api.compare(run, "short", tmp_path)["a"] == summary[0]["cmc"][0]
