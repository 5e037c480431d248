"""Splits files, which list the test identities of each trial."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from core.datasets.dataset import Trial
from core.datasets.delimited_text import Table, read_table
from core.datasets.files import read_file
from core.datasets.labels import make_natural_key, normalize_label
from core.datasets.listing import ROLE_ALIASES
from core.datasets.unused_parts import ROLE_WORD, UnusedPart, check_unused_parts, is_determined_by, is_irrelevant_name
from core.errors import Option, UserError

_MAX_SUBSET_COUNT = 4


class Split(NamedTuple):
    """`train_ids` is None if all identities outside `test_ids` train."""

    test_ids: set[str]
    train_ids: set[str] | None = None


def read_splits(
    path: Path, valid_ids: Collection[str], dataset_name: str, count: int | None = None, all_ids: Collection[str] = ()
) -> list[Split]:
    """Return the first `count` trials, ordered by number. `valid_ids` can be tested; the rest of `all_ids` cannot."""
    spellings, testable_ids = {label.casefold(): label for label in (*all_ids, *valid_ids)}, set(valid_ids)
    trials: dict[str, dict[str, str]] = {}
    invalid_rows: dict[str, int] = {}
    table = read_table(read_file(path), str(path), ("trial", "person"), ("role",))
    numbers, labels = (list(map(normalize_label, table.columns[column])) for column in ("trial", "person"))
    check_unused_parts(_find_unused_columns(table, numbers), labels, {})
    for row, (trial, label) in enumerate(zip(numbers, labels, strict=True)):
        role, person_id = _parse_role(table, row), spellings.get(label.casefold())
        if person_id is None or (role == "test" and person_id not in testable_ids):
            invalid_rows.setdefault(label, row)
        elif trials.setdefault(trial.casefold(), {}).setdefault(person_id, role) != role:
            raise UserError(f"{table.format_location(row)} gives person '{label}' a second role.", "Keep one.")
    if invalid_rows:
        person_id, row = next(iter(invalid_rows.items()))
        remainder = f" (and {len(invalid_rows) - 1:,} more)" if len(invalid_rows) > 1 else ""
        raise UserError(
            f"{table.format_location(row)} names person '{person_id}'{remainder}, which is not an identity with "
            f"query and gallery images in {dataset_name}.",
            "Use the splits file of this dataset, or remove those lines.",
        )
    if (non_numeric := [trial for trial in trials if not trial.isdecimal()]) and len(non_numeric) < len(trials):
        raise UserError(f"{path} has the non-numeric trial '{non_numeric[0]}' among numbered trials.", "Number it.")
    check_trial_count(count, len(trials), str(path))
    return [
        _build_split(path, trial, trials[trial], spellings.values()) for trial in sorted(trials, key=make_natural_key)
    ][:count]


def _parse_role(table: Table, row: int) -> str:
    text = table.columns["role"][row] if "role" in table.columns else "test"
    if (role := ROLE_ALIASES.get(text.casefold().removesuffix("ing"))) not in ("train", "test", "val"):
        raise UserError(f"{table.format_location(row)} has the invalid split '{text}'.", "Use train, test or val.")
    return role


def _build_split(path: Path, trial: str, roles: dict[str, str], all_ids: Iterable[str]) -> Split:
    """If no identity is listed for training, those that are not listed at all train."""
    test_ids, train_ids = ({label for label in roles if roles[label] == role} for role in ("test", "train"))
    if not test_ids:
        raise UserError(f"Trial {trial} of {path} has no test identities.", "List them.")
    return Split(test_ids, train_ids or (set(all_ids) - set(roles) if len(roles) > len(test_ids) else None))


def _find_unused_columns(table: Table, trial_numbers: Sequence[str]) -> Iterator[UnusedPart]:
    """Without a split column, every row is a test identity, which a column that divides a trial may contradict."""
    fixes = ["If it holds train and test, name it split and use those words.", "Otherwise remove it."]
    for name, values in table.extra_columns.items():
        is_subset = len(set(values)) <= _MAX_SUBSET_COUNT and 2 * len(set(values)) <= len(values)
        is_subset = is_subset and not is_determined_by(values, trial_numbers) and not is_irrelevant_name(name)
        if "role" not in table.columns and (is_subset or any(map(ROLE_WORD.fullmatch, map(str.casefold, values)))):
            yield UnusedPart(
                f"The column '{name}' of {table.name} divides the identities, but is not used", {"": fixes}
            )


def select_trial(trials: Sequence[Trial], number: int | None, source_name: str) -> Sequence[Trial]:
    """Return only the trial with this number, or all trials if it is None."""
    if number is None:
        return trials
    if not (selected := [trial for trial in trials if trial.number == number]):
        allowed = " to ".join(dict.fromkeys(str(trial.number) for trial in (trials[0], trials[-1])))
        raise UserError(f"{source_name} has no trial {number}.", t"Set {Option('trial')} to {allowed}.")
    return selected


def check_trial_count(count: int | None, available_count: int, source_name: str) -> None:
    if count is not None and not 1 <= count <= available_count:
        allowed = "1" if available_count == 1 else f"1 to {available_count:,}"
        cause = f"{count:,} trials were requested, but {source_name} allows {allowed}."
        raise UserError(cause, t"Change {Option('trials')}.")
