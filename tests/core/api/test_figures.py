from xml.etree import ElementTree

import pytest
from PIL import Image

from core import api
from core.workspace.workspace import Workspace

SVG = "{http://www.w3.org/2000/svg}"


def test_figure_draws_the_worst_failures_and_named_queries(workspace_copy, tmp_path):
    run = Workspace(workspace_copy).get_run("histogram")
    options = {"workspace": workspace_copy, "runs": ["histogram", "plain"], "top": 4}
    names = api.figure(tmp_path / "worst.svg", worst=2, **options)
    assert names[0] == run.dataset.labels.names[run.queries[run.first_ranks.argmax()]]
    root = ElementTree.parse(tmp_path / "worst.svg")
    assert len(root.findall(f".//{SVG}image")) == 2 * 2 * 5
    assert f"first match: {run.first_ranks.max()}" in [text.text for text in root.iter(f"{SVG}text")]
    for suffix in "png", "pdf":
        assert api.figure(tmp_path / f"named.{suffix}", query_names=names[1:], **options) == names[1:]
    assert Image.open(tmp_path / "named.png").format == "PNG"
    assert (tmp_path / "named.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("a.jpg", {}, "extension"),
        ("a.png", {"top": 0}, "1 to 30"),
        ("a.png", {"query_names": ["x"]}, "not a scored query"),
    ],
)
def test_figure_rejects_invalid_options(workspace_copy, tmp_path, file_name, options, message):
    with pytest.raises(api.UserError, match=message):
        api.figure(tmp_path / file_name, workspace_copy, runs=["histogram"], **options)
