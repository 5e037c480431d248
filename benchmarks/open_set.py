"""Held-out accuracy of saved rules and of gallery-size extrapolation.

    python -m benchmarks.open_set WORKSPACE RUN [MODEL]

The run must be replayable and have over 600 identities, as a model's run on Market-1501 does.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from core import api
from core.arrays import Array
from core.pipeline.replay import Replay
from core.workspace.workspace import Workspace

_WATCH_LIST_SIZES = 5, 20, 100, 300
_DRAW_COUNT = 20


class Experiment:
    def __init__(self, directory: Path, workspace: str, run_name: str, model: str | None = None) -> None:
        replay = Replay(Workspace(Path(workspace)).get_run(run_name), model=model)
        scores = replay.scores.compute_block(slice(None))
        self.scores = scores if replay.scores.higher_is_better else -scores
        self.subsets = replay.pooled_trial.queries, replay.pooled_trial.gallery
        self.query_ids, self.gallery_ids = (replay.dataset.person_codes[subset] + 1 for subset in self.subsets)
        self.cameras, self.directory = replay.dataset.camera_codes, directory
        self.identities, self.rng = np.unique(self.query_ids), np.random.default_rng(0)

    def import_identities(self, identities: Array) -> Path:
        """Return a new workspace whose run "site" has only these identities."""
        rows, columns = np.isin(self.query_ids, identities), np.isin(self.gallery_ids, identities)
        results = {
            "scores": self.scores[np.ix_(rows, columns)],
            "q_pids": self.query_ids[rows],
            "g_pids": self.gallery_ids[columns],
            "q_camids": self.cameras[self.subsets[0][rows]],
            "g_camids": self.cameras[self.subsets[1][columns]],
        }
        workspace = self.directory / str(self.rng.integers(2**62))
        api.import_results(results, name="site", workspace=workspace)
        return workspace

    def measure_fpir(self) -> None:
        """Set a 1% rule on half of the identities, and apply it to watch lists and non-mates from the other half."""
        halves, rule = np.array_split(self.rng.permutation(self.identities), 2), self.directory / "rule.json"
        counts: dict[tuple[str, bool, int], list[bool]] = {}
        for calibration, held_out in halves, halves[::-1]:
            workspace = self.import_identities(calibration)
            for by in "doubt", "score":
                api.decide("site", workspace, by=by, rule=rule)
                for has_labels, size, _ in product((True, False), _WATCH_LIST_SIZES, range(_DRAW_COUNT)):
                    watch_list = self.rng.choice(held_out, size, replace=False)
                    rows = np.isin(self.query_ids, np.setdiff1d(held_out, watch_list))
                    columns = np.isin(self.gallery_ids, watch_list)
                    labels = self.gallery_ids[columns] if has_labels else None
                    table = api.apply_rule(rule, self.scores[np.ix_(rows, columns)], labels)
                    counts.setdefault((by, has_labels, size), []).extend(table.decision == "accept")
        for by, has_labels in product(("doubt", "score"), (True, False)):
            rates = ", ".join(f"{size}: {np.mean(counts[by, has_labels, size]):.2%}" for size in _WATCH_LIST_SIZES)
            print(f"FPIR by {by}, {'with' if has_labels else 'without'} gallery_people, at {rates}")

    def measure_extrapolation(self) -> None:
        size = len(self.identities)
        expected = api.decide("site", self.import_identities(self.identities), gallery_size=size)["rank1"]
        errors, coverage = [], []
        for _ in range(_DRAW_COUNT):
            workspace = self.import_identities(self.rng.choice(self.identities, -(-size // 5), replace=False))
            record = api.decide("site", workspace, gallery_size=size)
            errors.append(record["rank1"] - expected)
            coverage.append(record["rank1_interval"][0] <= expected <= record["rank1_interval"][1])
        print(
            f"Rank-1 at {size} identities ({expected:.1%}) from a fifth: mean absolute error "
            f"{100 * np.abs(errors).mean():.1f} points, bias {100 * np.mean(errors):+.1f}, "
            f"{sum(coverage)} of {_DRAW_COUNT} intervals contain it"
        )

    def measure_small_sites(self) -> None:
        sites = [self.import_identities(self.rng.choice(self.identities, 40, replace=False)) for _ in range(10)]
        for by in "auto", "doubt", "score":
            records = [api.decide("site", site, by=by) for site in sites]
            found, fpir = (np.mean([record[key] for record in records]) for key in ("found", "false_alarms"))
            print(f"10 sites of 40 identities, by {by}: DIR {found:.1%} at an FPIR of {fpir:.1%}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        experiment = Experiment(Path(temporary_directory), *sys.argv[1:])
        experiment.measure_fpir()
        experiment.measure_extrapolation()
        experiment.measure_small_sites()
