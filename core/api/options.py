"""One options model per command. The API's signatures, the command line and the Upload page all derive from them.

They are dataclasses, because importing pydantic would add a quarter to the time of a quick command.
"""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from core.ambiguity import defaults
from core.api.parsing import (
    Field,
    Options,
    parse_array_keys,
    parse_assignments,
    parse_choice,
    parse_column_range,
    parse_count,
    parse_frame_count,
    parse_gaps,
    parse_key_list,
    parse_labels,
    parse_list,
    parse_path,
    parse_pattern,
    parse_points,
    parse_port,
    parse_rate,
    parse_run,
    parse_runs,
    parse_sample_size,
    parse_seed,
    parse_settings,
    parse_tags,
)
from core.datasets.sequences.config import DEFAULT_GAP, DEFAULT_STRIDE, IdScope, SequenceConfig
from core.errors import Option, UserError
from core.importers.hints import FeatureMetric, LabelSource, ResultKind
from core.matchers.registry import MATCHERS
from core.progress import SILENT, Progress

if TYPE_CHECKING:
    from core.workspace.metadata import RunReference
else:
    RunReference = Any  # the module imports NumPy, which `--help` does not need

_AMBIGUITY, _LABELS, _POSTPROCESSING, _TRIALS = "Ambiguity", "Run labels", "Post-processing", "Trials"
_CONTENTS, _IDENTITIES, _SEQUENCES = "File contents", "Identities of rows and columns", "Sequences"
_METRICS = "map, minp, or rank-1 to rank-100."

WorkspacePath = Annotated[
    Path | None,
    Field("The workspace directory.", "DIR", parse_path, default_text="REIDLENS_WORKSPACE, or data/workspace"),
]
RunArgument = Annotated[RunReference, Field("A run's name, or DATASET/NAME.", "RUN", parse_run)]
RunList = Annotated[list[RunReference] | None, Field("Only this run.", "RUN", parse_runs, repeatable=True)]
AttributesPath = Annotated[Path | None, Field("Extra columns to slice by, per image or person.", "CSV", parse_path)]
GroupByTag = Annotated[str | None, Field("Runs with one value of this tag are training seeds of one method.", "TAG")]
ReplaceFlag = Annotated[bool, Field("Replace an existing run of this name.", panel=_LABELS)]


@dataclass(frozen=True, kw_only=True)
class AmbiguityOptions(Options):
    measure: Annotated[
        str,
        Field("hue, circular-hue, colour, texture, margin, doubt, batch-margin or absolute.", "NAME", panel=_AMBIGUITY),
    ] = defaults.MEASURE
    top_m: Annotated[int, Field("Candidates per striped measure, 1-100.", "M", panel=_AMBIGUITY)] = defaults.TOP_M
    stripes: Annotated[int, Field("Horizontal stripes per image, 1-32.", "N", panel=_AMBIGUITY)] = defaults.STRIPES
    low: Annotated[float | None, Field("Upper bound of the low band.", "RATE", parse_rate, _AMBIGUITY)] = None
    high: Annotated[float | None, Field("Upper bound of the medium band.", "RATE", parse_rate, _AMBIGUITY)] = None

    @property
    def ambiguity_arguments(self) -> tuple[str, int, int, float | None, float | None]:
        return self.measure, self.top_m, self.stripes, self.low, self.high


@dataclass(frozen=True, kw_only=True)
class PipelineOptions(Options):
    """Options of every command that stores runs."""

    trials: Annotated[
        int | None, Field("Trial count. By default all listed splits, else 3 random ones.", "N", panel=_TRIALS)
    ] = None
    trial: Annotated[int | None, Field("Only the trial with this number, from 1.", "K", panel=_TRIALS)] = None
    seed: Annotated[int | None, Field("Seeds splits and training.", "S", panel=_TRIALS, default_text="0")] = None
    splits: Annotated[
        Path | None, Field("Test identities per trial, in columns trial,person.", "CSV", parse_path, _TRIALS)
    ] = None
    like: Annotated[RunReference | None, Field("Use the trials of this stored run.", "RUN", parse_run, _TRIALS)] = None
    layout: Annotated[str | None, Field("The dataset's layout, if ambiguous.", "NAME", panel=_TRIALS)] = None
    pattern: Annotated[
        str | None,
        Field("The labels in each path, as in {role}/*/{person}_c{camera}_*.jpg.", "PATTERN", parse_pattern, _TRIALS),
    ] = None
    unknown_labels: Annotated[
        list[str],
        Field("A person label that marks unidentified images.", "LABEL", parse_labels, _TRIALS, repeatable=True),
    ] = field(default_factory=list)
    ids: Annotated[
        IdScope | None,
        Field(
            "local if each camera or sequence has its own IDs, else global.", "SCOPE", parse_choice(IdScope), _TRIALS
        ),
    ] = None
    protocol: Annotated[str | None, Field("One of the dataset's protocols.", "NAME", panel=_TRIALS)] = None
    centre_cameras: Annotated[bool, Field("Subtract each camera's mean feature.", panel=_POSTPROCESSING)] = False
    expand_neighbors: Annotated[
        bool, Field("Add each feature's nearest gallery features to it.", panel=_POSTPROCESSING)
    ] = False
    normalize_scores: Annotated[bool, Field("CSLS against a cohort of training images.", panel=_POSTPROCESSING)] = False
    rerank: Annotated[bool, Field("k-reciprocal re-ranking (transductive).", panel=_POSTPROCESSING)] = False
    settings: Annotated[
        dict[str, Any],
        Field("A setting, such as rerank.k1=20. KEY=A,B makes two runs.", "KEY=VALUE", parse_settings, repeatable=True),
    ] = field(default_factory=dict)
    name: Annotated[str | None, Field("The run's name.", "NAME", panel=_LABELS)] = None
    tags: Annotated[
        dict[str, str | float], Field("Such as epoch=10.", "KEY=VALUE", parse_tags, _LABELS, repeatable=True)
    ] = field(default_factory=dict)
    replace: ReplaceFlag = False
    workspace: WorkspacePath = None
    progress: Progress = SILENT

    @property
    def input_paths(self) -> list[Path]:
        """The files that the options name. They are accounted for even if they lie in the dataset's directory."""
        values = (
            getattr(self, name, None) for name in ("splits", "results", "gallery", "query_labels", "gallery_labels")
        )
        items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
        return [Path(item) for item in items if isinstance(item, str | Path)]

    @property
    def layout_or_pattern(self) -> str | None:
        if self.layout is not None and self.pattern is not None:
            raise UserError(t"{Option('layout')} and {Option('pattern')} cannot be combined.", "Omit one of them.")
        return self.pattern or self.layout


@dataclass(frozen=True)
class RunOptions(PipelineOptions):
    data: Annotated[Any, Field("A dataset's directory, zip, manifest or video, or a stored dataset's name.", "DATA")]
    algorithms: Annotated[
        list[str] | None,
        Field(
            f"{', '.join(MATCHERS)}.",
            "NAME",
            parse_list,
            repeatable=True,
            short_flag="-a",
            default_text="cooccurrence; histogram on footage; none with a model",
        ),
    ] = None
    _: KW_ONLY
    model: Annotated[Any, Field("A neural network to run.", "FILE.onnx", repeatable=True)] = None
    fuse: Annotated[bool, Field("Add a run that fuses all matchers and models.")] = False
    scheduler: Annotated[str | None, Field("Send trials and images to this Dask cluster.", "ADDRESS")] = None
    tracks: Annotated[
        Path | None,
        Field("A tracker's MOT file, or a directory with NAME.txt per sequence.", "PATH", parse_path, _SEQUENCES),
    ] = None
    detections: Annotated[bool, Field("Crop det/det.txt, labeled by the ground truth.", panel=_SEQUENCES)] = False
    stride: Annotated[
        int | None, Field("Query every Nth frame.", "N", parse_frame_count, _SEQUENCES, str(DEFAULT_STRIDE))
    ] = None
    gap: Annotated[
        tuple[int, ...],
        Field("Search N frames later.", "N", parse_gaps, _SEQUENCES, str(DEFAULT_GAP), repeatable=True),
    ] = field(default_factory=tuple)

    @property
    def sequence_config(self) -> SequenceConfig:
        return SequenceConfig(self.tracks, self.detections, self.stride, self.gap, self.ids, self.progress)


@dataclass(frozen=True)
class ImportOptions(PipelineOptions):
    results: Annotated[Any, Field("Result files (.npz, .mat, .h5, .pt, .csv, ...).", "RESULTS", repeatable=True)]
    _: KW_ONLY
    kind: Annotated[
        ResultKind | None,
        Field(
            "distances (lower is better), similarities (higher is better), ranks (each gallery image's rank), "
            "indices (gallery indices, best first) or features.",
            "KIND",
            parse_choice(ResultKind),
            _CONTENTS,
        ),
    ] = None
    metric: Annotated[
        FeatureMetric | None,
        Field("For features: cosine or euclidean.", "NAME", parse_choice(FeatureMetric), _CONTENTS, "cosine"),
    ] = None
    key: Annotated[
        dict[str, str],
        Field(
            "The matrix's key, or PART=KEY such as query_f=qfeat.", "KEY", parse_array_keys, _CONTENTS, repeatable=True
        ),
    ] = field(default_factory=dict)
    gallery: Annotated[Any, Field("Gallery features, if RESULTS has only queries.", "FILE", panel=_CONTENTS)] = None
    ignore: Annotated[
        list[str],
        Field("An array or column that is irrelevant.", "KEY", parse_key_list, _CONTENTS, repeatable=True),
    ] = field(default_factory=list)
    feature_columns: Annotated[
        tuple[int, int] | None,
        Field("The columns that are features, counted from 1.", "FIRST-LAST", parse_column_range, _CONTENTS),
    ] = None
    transpose: Annotated[bool, Field("A column per query, or per image for features.", panel=_CONTENTS)] = False
    dataset: Annotated[
        Any, Field("The images: a directory, zip or manifest, or a stored dataset.", "DATA", panel=_IDENTITIES)
    ] = None
    query_labels: Annotated[
        Path | None, Field("A table of name, person and optionally camera.", "FILE", parse_path, _IDENTITIES)
    ] = None
    gallery_labels: Annotated[Path | None, Field("The same for the gallery.", "FILE", parse_path, _IDENTITIES)] = None
    cameras: Annotated[
        LabelSource | None,
        Field(
            "The source to trust if cameras conflict: dataset, names, result or lists.",
            "SOURCE",
            parse_choice(LabelSource),
            _IDENTITIES,
        ),
    ] = None
    name_order: Annotated[bool, Field("They follow the dataset's sorted file names.", panel=_IDENTITIES)] = False
    diagonal: Annotated[bool, Field("Row n and column n are the same identity.", panel=_IDENTITIES)] = False
    whole: Annotated[bool, Field("Evaluate the result as one trial, whatever the protocol.", panel=_TRIALS)] = False
    pool_people: Annotated[bool, Field("Rank identities by their mean score, not images.", panel=_TRIALS)] = False


@dataclass(frozen=True)
class SummaryOptions(AmbiguityOptions):
    workspace: WorkspacePath = None
    _: KW_ONLY
    runs: RunList = None
    progress: Progress = SILENT


@dataclass(frozen=True)
class QueriesOptions(SummaryOptions):
    _: KW_ONLY
    attributes: AttributesPath = None


@dataclass(frozen=True)
class _OutputOptions:
    out: Annotated[Path, Field("The file to write.", "OUT", parse_path)]


@dataclass(frozen=True)
class ExportOptions(QueriesOptions, _OutputOptions):
    pass


@dataclass(frozen=True, kw_only=True)
class OperatingPointOptions(Options):
    false_alarms: Annotated[
        float, Field("The target FPIR: the rate of non-mated probes that are accepted.", "RATE", parse_rate)
    ] = defaults.FALSE_ALARM_RATE
    by: Annotated[str, Field("The thresholded quantity: doubt, score, or auto for the better one.", "NAME")] = "auto"
    lost: Annotated[
        float, Field("The rate of correct top-1 candidates that may be rejected without review.", "RATE", parse_rate)
    ] = defaults.MAX_REJECTED_RATE
    strangers: Annotated[
        float, Field("The fraction of queries whose identity is not in the gallery.", "RATE", parse_rate)
    ] = defaults.NON_MATED_FRACTION
    gallery_size: Annotated[
        int | None, Field("Evaluate for this many identities and no distractors.", "N", parse_count)
    ] = None
    queries_per_day: Annotated[int | None, Field("The daily volume, for counts per day.", "N", parse_count)] = None


@dataclass(frozen=True)
class ReportOptions(OperatingPointOptions, ExportOptions):
    _: KW_ONLY
    dataset: Annotated[str | None, Field("Only this stored dataset's runs.", "NAME")] = None
    focus: Annotated[
        RunReference | None,
        Field("The run to describe in detail.", "RUN", parse_run, default_text="the recommended one"),
    ] = None
    audit: Annotated[
        RunReference | None,
        Field("The run that audits the labels.", "RUN", parse_run, default_text="the run in detail"),
    ] = None
    pictures: Annotated[bool, Field("Include the images of people.")] = False
    title: Annotated[str, Field("The report's title.", "TEXT")] = ""
    note: Annotated[str, Field("Text to show under the title.", "TEXT")] = ""
    sections: Annotated[
        list[str] | None,
        Field(
            "Only this section after the first page: leaderboard, mistakes, robustness, decide, ambiguity, examples, "
            "dataset, settings, glossary, all or none.",
            "NAME",
            parse_list,
            repeatable=True,
        ),
    ] = None
    pins: Annotated[
        dict[str, str], Field("Show this query, with a remark.", "QUERY=REMARK", parse_assignments, repeatable=True)
    ] = field(default_factory=dict)


@dataclass(frozen=True)
class CompareOptions(Options):
    a: Annotated[RunReference, Field("The run under test, as NAME or DATASET/NAME.", "A", parse_run)]
    b: Annotated[RunReference, Field("The baseline run.", "B", parse_run)]
    workspace: WorkspacePath = None
    _: KW_ONLY
    metric: Annotated[str, Field(_METRICS, "NAME")] = "rank-1"
    fail_if_worse_by: Annotated[
        float | None,
        Field("Fail (exit code 3) if A is significantly worse, and by more than this.", "POINTS", parse_points),
    ] = None
    group_by: GroupByTag = None


@dataclass(frozen=True)
class TableOptions(Options):
    out: Annotated[Path | None, Field("A .tex, .md or .csv file to write.", "OUT", parse_path, is_argument=True)] = None
    workspace: WorkspacePath = None
    _: KW_ONLY
    metrics: Annotated[list[str], Field(_METRICS, "NAME", parse_list, repeatable=True, default_text="rank-1, map")] = (
        field(default_factory=lambda: ["rank-1", "map"])
    )
    runs: RunList = None
    group_by: GroupByTag = None
    columns: Annotated[
        list[str] | None, Field("Show this tag as an ablation column.", "TAG", parse_list, repeatable=True)
    ] = None
    published: Annotated[
        Path | None, Field("Untested figures from papers, in columns method,dataset,rank-1,map.", "CSV", parse_path)
    ] = None
    progress: Progress = SILENT


@dataclass(frozen=True)
class FigureOptions(Options, _OutputOptions):
    workspace: WorkspacePath = None
    _: KW_ONLY
    runs: RunList = None
    query_names: Annotated[
        list[str] | None, Field("Draw this query, by file name.", "NAME", parse_list, repeatable=True)
    ] = None
    worst: Annotated[int | None, Field("Draw the first run's worst failures.", "N", default_text="5")] = None
    top: Annotated[int, Field("Candidates per query, 1-30.", "K")] = 10


@dataclass(frozen=True)
class SingleRunOptions(Options):
    run: RunArgument
    workspace: WorkspacePath = None


@dataclass(frozen=True, kw_only=True)
class DecideOptions(OperatingPointOptions, SingleRunOptions):
    rule: Annotated[Path | None, Field("Save the rule, for api.apply_rule.", "OUT.json", parse_path)] = None


@dataclass(frozen=True, kw_only=True)
class _ReplayOptions(Options):
    model: Annotated[Any, Field("The run's model, if it has moved.", "FILE.onnx")] = None
    trial: Annotated[int | None, Field("The trial to export.", "K", default_text="the first")] = None
    progress: Progress = SILENT


@dataclass(frozen=True)
class ExportModelOptions(_ReplayOptions):
    run: RunArgument
    directory: Annotated[Path, Field("Where to write model.onnx and policy.json.", "DIRECTORY", parse_path)]
    workspace: WorkspacePath = None
    _: KW_ONLY
    false_alarms: Annotated[float, Field("The thresholds' target FPIR.", "RATE", parse_rate)] = (
        defaults.FALSE_ALARM_RATE
    )


@dataclass(frozen=True)
class ExportEmbeddingsOptions(_ReplayOptions):
    run: RunArgument
    out: Annotated[Path, Field("The file to write.", "OUT.parquet", parse_path)]
    workspace: WorkspacePath = None


@dataclass(frozen=True, kw_only=True)
class SlicesOptions(AmbiguityOptions, SingleRunOptions):
    by: Annotated[str | None, Field("Only this column, such as camera.", "COLUMN")] = None
    attributes: AttributesPath = None


@dataclass(frozen=True, kw_only=True)
class RobustnessOptions(SingleRunOptions):
    model: Annotated[Any, Field("The run's network, if its file has moved.", "FILE.onnx", repeatable=True)] = None
    corruptions: Annotated[
        list[str] | None,
        Field(
            "Only this one: height, blur, motion-blur, jpeg, gain, noise, grayscale, misalignment, occlusion, or "
            "occlusion-bottom, -top, -left or -right.",
            "NAME",
            parse_list,
            repeatable=True,
        ),
    ] = None
    queries: Annotated[int | str, Field("The size of the query sample, or all.", "N", parse_sample_size)] = 300
    seed: Annotated[int, Field("Seeds the sample, the noise and the shifts.", "S", parse_seed, default_text="0")] = 0
    progress: Progress = SILENT


@dataclass(frozen=True, kw_only=True)
class AuditOptions(SingleRunOptions):
    kind: Annotated[
        str | None, Field("One complete list: suspects, twins or copies. JSON defaults to suspects.", "LIST")
    ] = None
    progress: Progress = SILENT


@dataclass(frozen=True)
class RenameOptions(Options):
    run: RunArgument
    name: Annotated[str, Field("The new name.", "NAME")]
    workspace: WorkspacePath = None
    _: KW_ONLY
    replace: ReplaceFlag = False


@dataclass(frozen=True, kw_only=True)
class DemoOptions(Options):
    port: Annotated[int | None, Field("The port. By default the first free one from 8501.", "N", parse_port)] = None
    workspace: WorkspacePath = None
    progress: Progress = SILENT


@dataclass(frozen=True, kw_only=True)
class ServeOptions(DemoOptions):
    host: Annotated[str, Field("The address to listen on. On any but localhost it is read-only.", "ADDRESS")] = (
        "127.0.0.1"
    )
