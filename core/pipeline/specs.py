"""Expands the requested algorithms, models, post-processing steps and settings into one RunSpec per combination."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from core.datasets.images import Images
from core.errors import Option, UserError
from core.matchers.base import Matcher, Settings
from core.matchers.fusion import FusionComponent, FusionFactory, FusionSettings
from core.matchers.network import NetworkFactory
from core.matchers.registry import MATCHERS, get_matcher_type, resolve_matcher_name
from core.networks.base import Model
from core.postprocess.settings import STEP_LABELS, STEP_SETTINGS, Steps
from core.workspace.metadata import IMPORTED, MAX_NAME_LENGTH

MAX_RUN_COUNT = 1000
NETWORK, FUSED = "network", "fused"

type MatcherFactory = Callable[[Images, Any], Matcher]


@dataclass(frozen=True)
class RunSpec:
    """A run to compute: a matcher with validated settings, and its post-processing steps."""

    algorithm: str
    create_matcher: MatcherFactory
    settings: Settings
    default_name: str = field(compare=False)
    steps: Steps = field(default_factory=dict, hash=False)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json")


@dataclass(frozen=True, eq=False)
class _SettingsTarget:
    """A matcher, model or step, with the requested values of each of its settings."""

    kind: str
    label: str
    settings_type: type[BaseModel]
    values: dict[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return [info.alias or name for name, info in self.settings_type.model_fields.items()]

    def expand_sweep(self) -> list[tuple[Any, str]]:
        """Return each combination of settings, with a name that lists the non-default and swept ones."""
        _check_run_count(math.prod(map(len, self.values.values())))
        swept_keys = {key for key, values in self.values.items() if len(set(map(str, values))) > 1}
        names = {}
        for values in itertools.product(*self.values.values()):
            settings = self._validate_settings(dict(zip(self.values, values, strict=True)))
            named_keys = swept_keys | set(settings.model_dump(exclude_defaults=True))
            items = settings.model_dump(mode="json").items()
            names[settings] = " ".join([self.label, *(f"{k}={v}".lower() for k, v in items if k in named_keys)])
        return list(names.items())

    def _validate_settings(self, values: dict[str, Any]) -> BaseModel:
        try:
            return self.settings_type(**values)
        except ValidationError as error:
            details = error.errors()[0]
            setting = f"{details['loc'][0]}={details['input']}" if details["loc"] else "these settings"
            cause = str(details.get("ctx", {}).get("error", details["msg"]))
            target = Option(self.kind) if self.kind in STEP_SETTINGS else self.label
            raise UserError(t"{target} cannot take {setting}: {cause[0].lower()}{cause[1:]}.") from None


def build_run_specs(
    algorithms: Sequence[str],
    settings: Mapping[str, Any],
    models: Sequence[Model] = (),
    step_names: Sequence[str] = (),
    fuse: bool = False,
) -> list[RunSpec]:
    """A key of `settings` applies to every target that has it, or as `target.key` to one. A list is a sweep."""
    names = dict.fromkeys(map(resolve_matcher_name, algorithms))
    scorers: list[tuple[str, str, Any]] = [(name, name, get_matcher_type(name)) for name in names]
    scorers += [(NETWORK, model.label, NetworkFactory(model)) for model in models]
    factories = {_SettingsTarget(kind, label, factory.settings_type): factory for kind, label, factory in scorers}
    for target, factory in factories.items():
        if step_names and not factory.has_features:
            supported = ", ".join(name for name in MATCHERS if get_matcher_type(name).has_features)
            raise UserError(
                t"{Option(step_names[0])} needs a feature vector per image, but {target.label} only scores pairs.",
                f"Use it with a neural network, imported features or one of {supported}.",
            )
    chains = _expand_steps(list(factories), step_names, settings)
    specs = [
        RunSpec(target.kind, factory, *combination)
        for target, factory in factories.items()
        for combination in target.expand_sweep()
    ]
    if not (specs and chains):
        raise UserError("There is nothing to run.", "Name an algorithm or a model, and give each setting a value.")
    if fuse:
        specs.append(_build_fusion_spec(specs))
    _check_run_count(len(specs) * len(chains))
    return [_add_steps(spec, *chain) for spec in specs for chain in chains]


def build_import_spec(
    create_matcher: MatcherFactory,
    settings: Settings,
    default_name: str,
    step_names: Sequence[str],
    step_settings: Mapping[str, Any],
) -> RunSpec:
    chains = _expand_steps([], step_names, step_settings)
    if len(chains) != 1:
        raise UserError(f"An import creates one run, not {len(chains)}.", "Give each setting exactly one value.")
    return _add_steps(RunSpec(IMPORTED, create_matcher, settings, default_name), *chains[0])


def _expand_steps(
    scorers: list[_SettingsTarget], step_names: Sequence[str], settings: Mapping[str, Any]
) -> list[tuple[Steps, str]]:
    """Assign `settings` to scorers and steps. Return each combination of step settings, with its name suffix."""
    steps = [_SettingsTarget(name, STEP_LABELS[name], STEP_SETTINGS[name]) for name in step_names]
    _assign_settings(settings, scorers + steps)
    return [
        (
            {name: values.model_dump(mode="json") for name, (values, _) in zip(step_names, chain, strict=True)},
            "".join(f" {label}" for _, label in chain),
        )
        for chain in itertools.product(*(step.expand_sweep() for step in steps))
    ]


def _assign_settings(settings: Mapping[str, Any], targets: list[_SettingsTarget]) -> None:
    for name, value in sorted(settings.items(), key=lambda item: "." in item[0]):  # a qualified key overrides
        prefix, _, key = _normalize_name(name).rpartition(".")
        matches = [
            target
            for target in targets
            if prefix in ("", _normalize_name(target.kind), _normalize_name(target.label)) and key in target.keys
        ]
        if not matches and prefix in STEP_SETTINGS and all(target.kind != prefix for target in targets):
            raise UserError(t"The setting {name} belongs to {Option(prefix)}.", "Add that option, or omit the setting.")
        if not matches:
            valid_keys = dict.fromkeys(f"{target.kind} has {', '.join(target.keys) or 'none'}" for target in targets)
            raise UserError(f"There is no setting named '{name}'.", f"Settings: {'; '.join(valid_keys) or 'none'}.")
        for target in matches:
            target.values[key] = value if _is_sweep(key, value) else [value]


def _is_sweep(key: str, value: Any) -> bool:
    """A sequence is a sweep, except for a `size` given as height and width."""
    if not isinstance(value, list | tuple):
        return False
    return not (key == "size" and len(value) == 2 and all(str(item).isdecimal() for item in value))


def _normalize_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _build_fusion_spec(specs: Sequence[RunSpec]) -> RunSpec:
    if len(specs) < 2:
        raise UserError(t"{Option('fuse')} needs two or more matchers or models.", "Add another.")
    names = [spec.default_name for spec in specs]
    names = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    specs_by_name = dict(zip(names, specs, strict=True))
    components = (FusionComponent(name, spec.create_matcher, spec.settings) for name, spec in specs_by_name.items())
    settings = FusionSettings(parts={name: spec.parameters for name, spec in specs_by_name.items()})
    return RunSpec(FUSED, FusionFactory(tuple(components)), settings, FUSED)


def _add_steps(spec: RunSpec, steps: Steps, suffix: str) -> RunSpec:
    return replace(spec, steps=steps, default_name=spec.default_name[: MAX_NAME_LENGTH - len(suffix)].strip() + suffix)


def _check_run_count(count: int) -> None:
    if count > MAX_RUN_COUNT:
        raise UserError(f"These settings create more than {MAX_RUN_COUNT} runs.", "Shorten the lists.")
