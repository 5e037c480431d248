import pytest

from core.formatting.findings import format_overview_findings
from core.workspace.workspace import Workspace
from tests.noisy_runs import import_noisy_run


@pytest.mark.parametrize(
    ("noise", "seed", "verdict"),
    [(1.5, 1, "is best: it"), (0.82, 0, "is best, but not clearly"), (0.8, 0, "is joint best")],
)
def test_overview_headline_states_whether_the_best_run_is_clearly_ahead(tmp_path, noise, seed, verdict):
    import_noisy_run(tmp_path, "first", 0.8)
    import_noisy_run(tmp_path, "second", noise + 1e-5, seed)
    assert format_overview_findings(Workspace(tmp_path).list_runs())[0].startswith(f"first {verdict}")
