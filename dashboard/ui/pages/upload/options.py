"""The form's control for each option of `run` and `import`, and messages that name controls instead of flags."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from core.datasets.sequences.config import DEFAULT_GAP, DEFAULT_STRIDE, IdScope
from core.errors import Message, Option, UserError
from core.formatting.errors import format_error, format_message
from core.importers.bundle import RESULT_SUFFIXES, TABLE_SUFFIXES
from core.importers.hints import FeatureMetric, LabelSource, ResultKind
from core.importers.keys import RESULT_FIELDS
from dashboard.jobs.uploads import strip_upload_directories
from dashboard.ui.state.permissions import redact_server_paths

DATASET_LABEL = "Pictures"


class Widget(Enum):
    """Numbers are TEXT, because a number input that rejects what was typed still submits its previous value."""

    CHECKBOX = auto()
    TEXT = auto()
    WORDS = auto()  # a repeated option, separated by spaces
    LIST = auto()  # a repeated option, separated by commas
    SELECT = auto()
    FILE = auto()


@dataclass(frozen=True)
class Control:
    """`choices` maps values to their labels. `suffixes` are the file types of a FILE widget."""

    label: str
    widget: Widget = Widget.TEXT
    placeholder: str = ""
    tooltip: str | None = None
    choices: Mapping[str, str] = field(default_factory=dict)
    suffixes: tuple[str, ...] = ()


def _create_checkbox(label: str, tooltip: str | None = None) -> Control:
    return Control(label, Widget.CHECKBOX, tooltip=tooltip)


_FIELD_WORDS = {"f": "features", "label": "people", "cam": "cameras", "matrix": "matrix of scores"}
_ID_SCOPES = {
    IdScope.LOCAL.value: "Local: each camera or sequence has its own",
    IdScope.GLOBAL.value: "Global: the same in every camera",
}
_KINDS = {
    ResultKind.DISTANCES.value: "Distances (lower is better)",
    ResultKind.SIMILARITIES.value: "Similarities (higher is better)",
    ResultKind.RANKS.value: "Ranks (each gallery picture’s place)",
    ResultKind.INDICES.value: "Indices (gallery positions, best first)",
    ResultKind.FEATURES.value: "Features",
}

LAYOUT_CONTROLS = {
    "layout": Control("Layout", Widget.SELECT, "Detected"),
    "pattern": Control("Path pattern", placeholder="Such as: {camera}/{person}_*.jpg"),
    "unknown_labels": Control("Label of unidentified pictures", Widget.LIST, "unknown"),
    "ids": Control("Person numbers", Widget.SELECT, "Local or global", choices=_ID_SCOPES),
}
BOX_CONTROLS = {
    "tracks": Control(
        "Tracks",
        Widget.FILE,
        tooltip="A tracker’s MOT file, or a zip with NAME.txt for each sequence. Without it, gt/gt.txt is used.",
        suffixes=(".txt", ".csv", ".zip"),
    ),
    "detections": _create_checkbox(
        "Use the detector’s boxes", "Crops det/det.txt instead of the ground truth, which only labels the boxes."
    ),
}
GAP_CONTROLS = {
    "gap": Control(
        "Gap in frames",
        Widget.WORDS,
        str(DEFAULT_GAP),
        "How many frames later a person is searched for. Several, such as 10 30 60, make a sweep.",
    ),
    "stride": Control("Stride", placeholder=str(DEFAULT_STRIDE), tooltip="Every Nth frame has queries."),
}
DATASET_CONTROLS = LAYOUT_CONTROLS | BOX_CONTROLS | GAP_CONTROLS
"""The options that determine how a dataset is read."""
KIND_CONTROLS = {
    "kind": Control("The file holds", Widget.SELECT, "What its keys say", choices=_KINDS),
    "metric": Control(
        "Compare features by", Widget.SELECT, "cosine", choices={m.value: m.value for m in FeatureMetric}
    ),
}
KEY_CONTROLS = {
    f"key.{name}": Control(
        " ".join(_FIELD_WORDS.get(word, word) for word in name.split("_")).capitalize(), Widget.SELECT, "By its key"
    )
    for name in RESULT_FIELDS
}
"""The option `key` has one control per part of a result."""
IDENTITY_CONTROLS = {
    "name_order": _create_checkbox("Rows follow the pictures’ file names", "For a result without names."),
    "diagonal": _create_checkbox("Row n and column n are the same person", "For a result without names or labels."),
    "transpose": _create_checkbox("There is a column per query", "Swaps rows and columns."),
    "pool_people": _create_checkbox("Rank people, not pictures", "Averages each gallery person’s scores."),
    "whole": _create_checkbox(
        "Keep the result as one trial",
        "Otherwise a result that covers the whole dataset is cut into the protocol’s trials.",
    ),
    "ignore": Control("Irrelevant arrays or columns", placeholder="Such as: q_site,g_site"),
    "feature_columns": Control("Columns that are features", placeholder="Such as: 11-138"),
    "cameras": Control(
        "Take the cameras from",
        Widget.SELECT,
        "They must agree",
        "Whose cameras are right, where the dataset, the names, the result and the label lists disagree.",
        {source.value: source.value for source in LabelSource},
    ),
    "gallery": Control("Gallery features", Widget.FILE, suffixes=RESULT_SUFFIXES),
    "query_labels": Control("Query labels", Widget.FILE, suffixes=TABLE_SUFFIXES),
    "gallery_labels": Control("Gallery labels", Widget.FILE, suffixes=TABLE_SUFFIXES),
}
STEP_CONTROLS = {
    "centre_cameras": _create_checkbox(
        "Centre the cameras", "Takes each camera’s own look out of the features. It often helps a neural model."
    ),
    "expand_neighbors": _create_checkbox(
        "Expand neighbours", "Adds each image’s nearest gallery features. It needs several gallery images per identity."
    ),
    "normalize_scores": _create_checkbox(
        "Normalize scores", "CSLS against training images, so that one score threshold suits every query."
    ),
    "rerank": _create_checkbox(
        "Re-rank", "Lets similar searches help each other. It needs all queries at once, which a live system lacks."
    ),
}
NAME_CONTROLS = {
    "name": Control("Name", placeholder="After the matcher or file"),
    "tags": Control("Tags", Widget.WORDS, "Such as: epoch=10 team=red"),
    "settings": Control("Settings", Widget.WORDS, "Such as: rerank.k1=30"),
    "replace": _create_checkbox("Replace a run of that name"),
}
TRIAL_CONTROLS = {
    "trials": Control("Trials", placeholder="As usual"),
    "trial": Control("Only trial", placeholder="All"),
    "seed": Control("Seed", placeholder="0"),
    "like": Control("Same trials as", placeholder="A stored run’s name"),
    "splits": Control("Splits file", Widget.FILE, suffixes=TABLE_SUFFIXES),
}
CONTROLS = {
    **DATASET_CONTROLS,
    "protocol": Control("Protocol", Widget.SELECT, "The usual one", "Who searches whom, and which answers count."),
    **KIND_CONTROLS,
    **KEY_CONTROLS,
    **IDENTITY_CONTROLS,
    **STEP_CONTROLS,
    "fuse": _create_checkbox("Fuse them", "Adds one run that joins all the chosen matchers and models."),
    **NAME_CONTROLS,
    **TRIAL_CONTROLS,
}


def rename_options(message: str) -> Message:
    """Replace each `key` option by the control of its part."""

    def rename_option(option: Option) -> Option:
        if option.name != "key":
            return option
        part, _, key = str(option.value or "KEY").rpartition("=")
        return Option(f"key.{part or 'matrix'}", None if key == "KEY" else key)

    return Message(*(part if isinstance(part, str) else rename_option(part) for part in Message(message).parts))


def format_for_page(message: str | UserError, control_names: Collection[str] = ()) -> str:
    """Format for a page that displays the controls `control_names`, and hide the server's paths."""
    labels = {name: DATASET_LABEL if name == "dataset" else CONTROLS[name].label for name in control_names}
    if isinstance(message, UserError):
        text = format_error(UserError(*map(rename_options, (message.cause, *message.fixes))), labels)
    else:
        text = format_message(rename_options(message), labels)
    return redact_server_paths(strip_upload_directories(text))
