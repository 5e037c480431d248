"""A dataset together with its evaluation protocols."""

from dataclasses import dataclass, replace
from pathlib import Path

from core.datasets.dataset import Dataset, Trial
from core.datasets.labels import resolve_name
from core.datasets.protocols import STANDARD, Protocol
from core.datasets.sequences.config import BOX_SOURCE_COLUMN, BoxSource
from core.datasets.splits import check_trial_count, read_splits, select_trial
from core.errors import Option, UserError

DEFAULT_TRIAL_COUNT = 3
MAX_TRIAL_COUNT = 1000
SYNTHETIC_NAME = "Synthetic pedestrians"
SYNTHETIC_MARKER = "SYNTHETIC.txt"
"""A file of this name next to the camera directories marks their images as synthetic."""


@dataclass(frozen=True, eq=False)
class Source:
    """A loaded directory, zip file or manifest, with the selected `protocol` and the alternative `variants`.

    notes: warnings about inferred labels and ignored images.
    origin: a hash of the layout key, the resolved path and the ID scope; "" if not loaded from a path.
    manifest_text: the content of the manifest that was read, which the audit corrects; "" if there was none.
    """

    layout: str
    protocol: Protocol
    notes: tuple[str, ...] = ()
    variants: tuple[Protocol, ...] = ()
    origin: str = ""
    manifest_text: str = ""

    @property
    def dataset(self) -> Dataset:
        return self.protocol.dataset

    @property
    def protocols(self) -> tuple[Protocol, ...]:
        return self.protocol, *self.variants

    def select_protocol(self, name: str | None) -> Source:
        """Return a copy in which the named protocol is selected. None keeps the current one."""
        by_name = {STANDARD: self.protocol} | {protocol.name: protocol for protocol in self.protocols}
        selected = self.protocol if name is None else by_name.get(resolve_name(name, by_name) or "")
        if selected is None:
            names = ", ".join(protocol.name for protocol in self.protocols)
            raise UserError(f"{self.dataset.name} has no protocol named '{name}'.", f"Choose from: {names}.")
        variants = tuple(protocol for protocol in self.protocols if protocol is not selected)
        return replace(self, protocol=selected, variants=variants)

    def with_dataset(self, dataset: Dataset) -> Source:
        """Rebind the protocols to `dataset`, which must have the same images in the same order."""
        selected, *variants = (replace(protocol, dataset=dataset) for protocol in self.protocols)
        return replace(self, protocol=selected, variants=tuple(variants))

    def build_trials(self, count: int | None = None, seed: int = 0, splits: Path | str | None = None) -> list[Trial]:
        """Return the first `count` trials. A random trial depends on `seed` and its number, but not on `count`.

        By default: all trials of a `splits` file or an official list, one for a fixed split, or else three.
        """
        protocol, name = self.protocol, self.dataset.name
        if seed < 0:
            raise UserError(t"{Option('seed')} must be 0 or more, not {seed}.")
        if splits is not None:
            if protocol.predefined_trials and protocol.fixed_train_mask is not None:
                cause = f"Protocol {protocol.name} of {name} has fixed test identities, so {splits} cannot select them."
                raise UserError(cause, t"Omit {Option('splits')}.")
            listed = read_splits(Path(splits), protocol.testable_ids, name, count, set(self.dataset.person_ids))
            return [protocol.build_trial(number, *split) for number, split in enumerate(listed, 1)]
        if protocol.predefined_trials:
            check_trial_count(count, len(protocol.predefined_trials), name)
            return [replace(trial, rule=protocol.rule) for trial in protocol.predefined_trials[:count]]
        if protocol.fixed_train_mask is not None:
            check_trial_count(count, 1, f"{name}, with its fixed split,")
            return [protocol.build_fixed_trial()]
        check_trial_count(count, len(protocol.official_test_ids) or MAX_TRIAL_COUNT, name)
        if protocol.official_test_ids:
            return [
                protocol.build_trial(number, ids) for number, ids in enumerate(protocol.official_test_ids[:count], 1)
            ]
        return [protocol.sample_trial(number, seed) for number in range(1, (count or DEFAULT_TRIAL_COUNT) + 1)]

    def build_single_trial(self, number: int, seed: int = 0, splits: Path | str | None = None) -> Trial:
        """Return the trial that has this `number` among those of `build_trials`."""
        protocol = self.protocol
        is_listed = splits is not None or protocol.predefined_trials or protocol.official_test_ids
        trials = self.build_trials(None, seed, splits)
        if not is_listed and protocol.fixed_train_mask is None and 1 <= number <= MAX_TRIAL_COUNT:
            return protocol.sample_trial(number, seed)
        return select_trial(trials, number, str(splits or self.dataset.name))[0]


def count_identities(dataset: Dataset) -> int:
    """The person ID that false detections share is not counted."""
    has_false_detections = BoxSource.FALSE_DETECTION in dataset.columns.get(BOX_SOURCE_COLUMN, ())
    return int(dataset.person_codes.max()) + 1 - has_false_detections
