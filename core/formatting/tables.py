"""The tables that pages and reports display and offer for download."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import MEASURES
from core.analysis.ambiguity import apply_measure_fallback, has_measure
from core.analysis.bands import compute_run_auroc, summarize_ambiguity
from core.analysis.difficulty import LEVELS, Difficulty
from core.analysis.metric import sort_by_rank1
from core.analysis.slices.attributes import Attributes
from core.analysis.tracks import get_gap
from core.formatting import runs as run_text
from core.formatting.findings import format_prediction_quality
from core.formatting.slices import build_slice_records
from core.metrics.cmc import CmcCurve
from core.workspace.run import Run, StoredDataset

if TYPE_CHECKING:
    import pandas as pd

MAX_AMBIGUITY_ROWS = 12
"""The number of leaderboard rows with ambiguity statistics, which require loading the run's file."""
_MAX_RECOMPUTED_ROWS = 50  # below these, an interval that requires loading the run's file is omitted


@dataclass(frozen=True)
class Table:
    """rows: full-precision values, as downloaded. columns: the format string of each displayed header.

    notes: sentences that make a download self-contained.
    """

    rows: Sequence[Mapping[str, Any]]
    columns: Mapping[str, str]
    notes: Sequence[str] = ()

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(self.rows).drop(columns="marked", errors="ignore")
        for name in frame.filter(regex="interval$"):  # a JSON record's [lower, upper] becomes two numeric columns
            index, bounds = frame.columns.get_loc(name), frame.pop(name)
            frame.insert(index, f"{name}_lower", bounds.str[0])
            frame.insert(index + 1, f"{name}_upper", bounds.str[1])
        return frame.assign(notes=" ".join(self.notes)) if self.notes else frame

    def format_cells(self) -> list[list[str]]:
        return [[_format_cell(template, row) for template in self.columns.values()] for row in self.rows]


def _format_cell(template: str, row: Mapping[str, Any]) -> str:
    try:
        return template.format_map(row)
    except KeyError:  # a row omits the fields that do not apply to it
        return "–"


def get_run_fields(run: Run) -> dict[str, Any]:
    """The field `marked` is the name to display, and is not downloaded."""
    fields = {"run": run.name, "marked": run_text.format_run_name(run), "dataset": run.dataset.title}
    return fields | {"protocol": run.metadata.protocol_name, "uses_all_queries": run.metadata.is_transductive}


def get_config_fields(config: AmbiguityConfig) -> dict[str, Any]:
    parameters = {"top_m": config.top_m, "stripes": config.stripes} if config.measure.is_striped else {}
    return {"measure": config.measure.name, **parameters, "low_threshold": config.low, "high_threshold": config.high}


def get_curve_fields(curve: CmcCurve, include_interval: bool = True) -> dict[str, Any]:
    fields: dict[str, Any] = {"searches": curve.query_count, "people": curve.identity_count}
    if curve.query_count:
        fields |= {f"rank_{rank}": curve.rates[rank - 1] for rank in (1, 5, 10, 15, 20)}
        if include_interval:
            fields |= {"rank_1_lower": curve.interval[0][0], "rank_1_upper": curve.interval[1][0]}
    return fields


def build_leaderboard(runs: Sequence[Run], config: AmbiguityConfig) -> Table:
    """Runs are ordered by rank-1 within each gap, longest gap first. Only the download has the trapezoid mAP."""
    rows = []
    for index, run in enumerate(sorted(sort_by_rank1(runs), key=get_gap, reverse=True)):
        metrics = run.metrics
        row = get_run_fields(run) | {"trials": len(run.splits), "skipped": metrics.skipped}
        if gap := get_gap(run):
            row["gap"] = gap
        row |= get_curve_fields(metrics.curve, index < _MAX_RECOMPUTED_ROWS or not callable(metrics.sample_size_source))
        row |= {"map": metrics.map, "map_trapezoid": metrics.map_trapezoid, "minp": metrics.minp}
        if index < MAX_AMBIGUITY_ROWS and has_measure(run, config.measure):
            ambiguity = summarize_ambiguity(run, config)
            row |= {"mean_ambiguity": ambiguity.mean, "weighted_rank_1": ambiguity.weighted_cmc[0]}
            row |= get_config_fields(config)
        rows.append(row)
    columns = {
        "Algorithm": "{marked}",
        **({"Protocol": "{protocol}"} if run_text.group_by_protocol(runs) else {}),
        **({"Gap, in frames": "{gap:,}"} if any("gap" in row for row in rows) else {}),
        "Searches": "{searches:,}",
        "Rank 1": "{rank_1:.1%}",
        "95% interval": "{rank_1_lower:.0%}–{rank_1_upper:.0%}",
        **{f"Rank {rank}": f"{{rank_{rank}:.1%}}" for rank in (5, 10, 20)},
        "mAP": "{map:.1%}",
        "mINP": "{minp:.1%}",
        "Mean ambiguity": "{mean_ambiguity:.2f}",
    }
    notes = [
        "mAP is uninterpolated.",
        f"{run_text.format_measure(config)}.",
        *run_text.format_protocol_notes(runs),
        *run_text.format_caveats(runs, config),
    ]
    return Table(rows, columns, notes)


def build_band_table(runs: Sequence[Run], config: AmbiguityConfig) -> pd.DataFrame:
    rows = []
    for run in runs:
        for band, curve in summarize_ambiguity(run, config).bands.items():
            row = get_run_fields(run) | {"band": band, "share": curve.query_count / len(run)}
            rows.append(row | get_curve_fields(curve) | get_config_fields(config))
    return Table(rows, {}, run_text.format_caveats(runs, config)).to_frame()


def build_slice_table(run: Run, config: AmbiguityConfig, attributes: Attributes | None) -> Table:
    common_fields = get_run_fields(run) | get_config_fields(apply_measure_fallback([run], config))
    return Table([record | common_fields for record in build_slice_records(run, config, attributes)], {})


def build_prediction_table(run: Run, config: AmbiguityConfig) -> Table:
    """Tabulate how well each measure predicts the run's top-1 errors."""
    rows = []
    for name, measure in MEASURES.items():
        row = get_run_fields(run) | {"measure": measure.label, "searches": len(run)}
        variant = AmbiguityConfig.create(name, config.top_m, config.stripes)
        if has_measure(run, measure) and (auroc := compute_run_auroc(run, variant)):
            row |= {"auroc": auroc.value, "lower": auroc.lower, "upper": auroc.upper}
            row["verdict"] = format_prediction_quality(auroc)
        rows.append(row)
    columns = {"Measure": "{measure}", "Predicts mistakes": "{verdict}", "AUROC": "{auroc:.2f}"}
    columns["95% interval"] = "{lower:.2f}–{upper:.2f}"
    return Table(rows, columns, [f"M = {config.top_m}, {config.stripes} stripes."])


def build_difficulty_table(datasets: Sequence[StoredDataset], config: AmbiguityConfig) -> Table:
    rows = []
    for difficulty in (Difficulty.from_dataset(dataset, config) for dataset in datasets if dataset.has_images):
        image_count = len(difficulty.images)
        row = {"dataset": difficulty.dataset.title, "images": image_count, "difficulty": difficulty.ambiguity.mean()}
        for level, count in zip(LEVELS, difficulty.level_counts, strict=True):
            row |= {level: count, f"{level}_share": count / image_count}
        rows.append(row)
    levels = {level.capitalize(): f"{{{level}_share:.0%}} ({{{level}:,}})" for level in LEVELS}
    return Table(rows, {"Dataset": "{dataset}", "Images": "{images:,}", "Difficulty": "{difficulty:.3f}"} | levels)
