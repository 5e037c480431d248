import shutil
import subprocess

import pytest

from core.formatting.latex import ColumnGroup, format_fitted_tabular, to_latex
from core.formatting.tables import Table


def test_special_characters_are_escaped():
    table = Table([{"run": r"[a]_b & \input{x}", "rate": 0.5}], {"Run": "{run}", "Rate": "{rate:.0%}", "No": "{no}"})
    assert r"{[}a{]}\_b \& \textbackslash{}input\{x\} & 50\% & -- \\" in to_latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
def test_three_datasets_with_seeds_and_an_ablation_column_fit_the_text_width(tmp_path):
    labels = [["Method", "backbone", "n"], ["TransReID (published)", "ResNet-50", "5/2/2"]]
    groups = [ColumnGroup("Market-1501", ["standard protocol"], ["Rank 1", "mAP"])] * 3
    tabular = format_fitted_tabular(labels, groups, [[r"\textbf{84.9}$_{\pm8.8}$"] * 6], 4.2, [])
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{tabular}\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=batchmode", "paper"], cwd=tmp_path, capture_output=True, check=True)
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")
