"""Compare a matcher's settings by repeated two-fold cross-validation on the first trial's training identities.

python -m benchmarks.validation DATA ALGORITHM [KEY=VALUE ...] [--splits CSV]
"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from core.arrays import Array
from core.datasets.dataset import Dataset, Trial
from core.datasets.loading import load_dataset
from core.pipeline.specs import build_run_specs
from core.pipeline.trial_runner import TrialRunner


def build_validation_trials(dataset: Dataset, trial: Trial, repeat_count: int) -> list[Trial]:
    """Split the training identities into two folds `repeat_count` times, and hold out each fold once."""
    person_codes = dataset.person_codes[trial.train]
    is_query = dataset.camera_codes[trial.train] == dataset.camera_codes[trial.queries[0]]
    trials: list[Trial] = []
    for seed in range(repeat_count):
        fold_mask = np.isin(person_codes, np.random.default_rng(seed).permutation(np.unique(person_codes))[::2])
        for held_out in fold_mask, ~fold_mask:
            subsets = (trial.train[rows] for rows in (~held_out, held_out & is_query, held_out & ~is_query))
            trials.append(Trial(len(trials) + 2, *subsets, trial.rule))
    return trials


def compute_first_ranks(dataset: Dataset, trials: list[Trial], algorithm: str, override: str) -> Array:
    (spec,) = build_run_specs([algorithm], dict(item.split("=") for item in override.split()))
    runner = TrialRunner(dataset, spec, seed=0)
    return np.concatenate([runner.run_trial("", trial).ranking.matches.first_ranks for trial in trials])


def main(
    data: Path,
    algorithm: str,
    overrides: Annotated[list[str] | None, typer.Argument(help="Each is compared with the defaults.")] = None,
    splits: Path | None = None,
    halvings: int = 3,
) -> None:
    """Print rank-1 and the mean log rank, which has less variance and is better when lower."""
    source = load_dataset(data)
    trials = build_validation_trials(source.dataset, source.build_trials(1, 0, splits)[0], halvings)
    for override in ["", *(overrides or [])]:
        ranks = compute_first_ranks(source.dataset, trials, algorithm, override)
        label = override or "defaults"
        print(f"| {label} | {100 * np.mean(ranks == 1):.1f} | {np.log(ranks).mean():.3f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
