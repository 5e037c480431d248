"""The output of `reidlens summary`: JSON records, and their tables for a terminal or a notebook."""

import html
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from core.ambiguity.config import AmbiguityConfig
from core.analysis.ambiguity import apply_measure_fallback, get_unavailable_reason
from core.analysis.bands import compute_run_auroc, summarize_ambiguity
from core.formatting.numbers import format_count
from core.formatting.preprocessing import build_preprocessing_record, format_preprocessing
from core.formatting.runs import MARGIN_FALLBACK_NOTE, TRANSDUCTIVE_NOTE, format_config, format_unavailable_reason
from core.formatting.terminal import Rows, render_html_table, render_table, wrap_text
from core.formatting.tracks import build_reassociation_record
from core.metrics.cmc import CmcCurve
from core.workspace.metadata import compute_key
from core.workspace.run import Run

type Record = dict[str, Any]

_ACCURACY_HEADERS = ["Run", "Rank 1", "95%", "Rank 5", "Rank 15", "mAP", "95%", "mINP"]
_MODEL_HEADERS = ["Run", "Model size", "Latency per image"]
_AMBIGUITY_HEADERS = ["Run", "Mean AR", "Low", "Medium", "High", "AUROC"]


def build_summary_record(run: Run, requested_config: AmbiguityConfig) -> Record:
    """The ambiguity statistics are None if the run lacks the measure."""
    metadata, metrics = run.metadata, run.metrics
    config = apply_measure_fallback([run], requested_config)
    reason = get_unavailable_reason(run, config.measure)
    ambiguity = None if reason else summarize_ambiguity(run, config)
    auroc = None if reason else compute_run_auroc(run, config)
    return {
        "name": run.name,
        "dataset": run.dataset.title,
        "dataset_key": run.dataset.key,
        "synthetic": run.dataset.labels.is_synthetic,
        "algorithm": metadata.algorithm,
        "parameters": metadata.parameters,
        "steps": metadata.steps,
        "preprocessing": build_preprocessing_record(metadata),
        "tags": metadata.tags,
        "protocol": metadata.protocol,
        "protocol_name": metadata.protocol_name,
        "has_cameras": run.has_cameras,
        "reassociation": build_reassociation_record(run),
        "uses_all_queries": metadata.is_transductive,
        "splits": compute_key(run.dataset.key, sorted(run.splits)),
        "trials": len(run.splits),
        "seconds": metadata.seconds,
        "model_bytes": metadata.scorer_metadata.get("model_bytes"),
        "milliseconds_per_image": metadata.scorer_metadata.get("milliseconds_per_image"),
        "queries": len(run),
        "people": metrics.identity_count,
        "skipped": metrics.skipped,
        "cmc": metrics.cmc.tolist(),
        "rank1_interval": [float(bounds[0]) for bounds in metrics.curve.interval],
        "map": metrics.map,
        "map_interval": list(metrics.map_interval),
        "map_trapezoid": metrics.map_trapezoid,
        "minp": metrics.minp,
        "view": {"measure": config.measure.name}
        | {key: getattr(config, key) for key in ("top_m", "stripes", "low", "high")},
        "ambiguity_unavailable": reason and f"This run {format_unavailable_reason(reason, config.measure)}.",
        "measure_note": None if config == requested_config else f"This run {MARGIN_FALLBACK_NOTE}.",
        "mean_ambiguity": ambiguity and ambiguity.mean,
        "failure_auroc": auroc and auroc.value,
        "failure_auroc_interval": auroc and list(auroc.interval),
        "weighted_cmc": ambiguity and ambiguity.weighted_cmc.tolist(),
        "bands": ambiguity and {band: _build_band_record(curve) for band, curve in ambiguity.bands.items()},
    }


def _build_band_record(curve: CmcCurve) -> Record:
    cmc = curve.rates.tolist() if curve.query_count else None
    return {"count": curve.query_count, "people": curve.identity_count, "cmc": cmc}


class Summary(list[Record]):
    """The records of `reidlens summary --json`, which print as the command's tables."""

    def __repr__(self) -> str:
        blocks = (
            wrap_text(block) if isinstance(block, str) else f"{render_table(block)}\n" for block in self._iter_blocks()
        )
        return "\n".join(blocks) or "No runs."

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html.escape(block)}</p>" if isinstance(block, str) else render_html_table(block)
            for block in filter(None, self._iter_blocks())
        )

    def _iter_blocks(self) -> Iterator[str | Rows]:
        """Yield paragraphs and tables. Only runs on the same splits share a table."""
        datasets: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        for record in self:
            datasets[record["dataset_key"]][record["splits"]].append(record)
        for records_by_splits in datasets.values():
            gaps = []
            for records in records_by_splits.values():
                protocol = " or ".join(dict.fromkeys(record["protocol_name"] for record in records))
                gap = f", gap {records[0]['reassociation']['gap']}" if records[0]["reassociation"] else ""
                title = f"{records[0]['dataset']}, {protocol} protocol{gap}{', other splits' if gap in gaps else ''}"
                gaps.append(gap)
                trials = format_count(records[0]["trials"], "trial")
                yield f"{title}: {trials}, {format_count(records[0]['queries'], 'search', 'searches')}"
                yield [_ACCURACY_HEADERS, *map(_format_accuracy_row, records)]
                if rows := [_format_ambiguity_row(record) for record in records if record["bands"]]:
                    yield [_AMBIGUITY_HEADERS, *rows]
                if rows := [_format_model_row(record) for record in records if record["milliseconds_per_image"]]:
                    yield [_MODEL_HEADERS, *rows]
                yield from _iter_notes(records)
        if self:
            yield "95%: the interval of the figure before it. mAP is uninterpolated."
        if configs := {AmbiguityConfig.create(**record["view"]): record for record in self if record["bands"]}:
            for config, record in configs.items():
                suffix = ", where it stands in" if record["measure_note"] and len(configs) > 1 else ""
                yield f"{format_config(config)}{suffix}."
            yield "Bands: rank 1, of how many searches."
            yield "AUROC: how well ambiguity predicts a wrong first answer (0.5 is chance)."


def _iter_notes(records: list[Record]) -> Iterator[str]:
    names_by_note = defaultdict(list)
    for record in records:
        if record["skipped"]:
            count = format_count(record["skipped"], "query", "queries")
            names_by_note[f"{count} skipped for lack of a true match."].append(record["name"])
        if record["preprocessing"]:
            names_by_note[f"{format_preprocessing(record['preprocessing'])}."].append(record["name"])
        if not record["has_cameras"]:
            names_by_note["There are no cameras, so matches from the query's own camera count."].append(record["name"])
        for note in record["reassociation"]["notes"] if record["reassociation"] else ():
            names_by_note[note].append(record["name"])
        if record["uses_all_queries"]:
            names_by_note[f"This run {TRANSDUCTIVE_NOTE}."].append(record["name"])
        if note := record["ambiguity_unavailable"] or record["measure_note"]:
            names_by_note[note].append(record["name"])
    for note, names in names_by_note.items():
        yield f"{'Each of these' if len(names) == len(records) > 1 else ', '.join(names)}: {note}"
    if names_by_note:
        yield ""


def _format_accuracy_row(record: Record) -> list[str]:
    def format_interval(key: str) -> str:
        return f"{100 * record[key][0]:.0f}-{record[key][1]:.0%}"

    tags = [f"{key}={value}" for key, value in record["tags"].items() if f"{key}={value}" not in record["name"]]
    name = f"{record['name']} ({', '.join(tags)})" if tags else record["name"]
    rank1, rank5, rank15 = (f"{record['cmc'][rank - 1]:.1%}" for rank in (1, 5, 15))
    cmc_cells = rank1, format_interval("rank1_interval"), rank5, rank15
    return [name, *cmc_cells, f"{record['map']:.1%}", format_interval("map_interval"), f"{record['minp']:.1%}"]


def _format_model_row(record: Record) -> list[str]:
    size = f"{record['model_bytes'] / 1e6:,.2f} MB" if record["model_bytes"] else "-"
    return [record["name"], size, f"{record['milliseconds_per_image']:,.2f} ms"]


def _format_ambiguity_row(record: Record) -> list[str]:
    bands = record["bands"].values()
    band_cells = (f"{band['cmc'][0]:.0%} of {band['count']:,}" if band["count"] else "empty" for band in bands)
    auroc = "-" if record["failure_auroc"] is None else f"{record['failure_auroc']:.2f}"
    return [record["name"], f"{record['mean_ambiguity']:.2f}", *band_cells, auroc]
