"""View models for captioned person images, which the `card` and `strips` macros render."""

import base64
import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from core.ambiguity.config import AmbiguityConfig
from core.ambiguity.measures import Descriptor
from core.ambiguity.risk_scale import is_distance
from core.ambiguity.stripes import get_stripe_slice
from core.analysis.open_set.probes import ProbeKind, Probes, get_score_unit
from core.analysis.queries import QueryResult
from core.arrays import Array
from core.datasets.decoding import decode_image
from core.datasets.images import resize_image
from core.formatting.runs import format_run_name
from core.ranking.identities import DISTRACTOR_ID
from core.workspace.run import Run, StoredDataset
from dashboard.charts.context import PageContext

MAX_CANDIDATES = 20
_MAX_IMAGE_SIZE = 320
_JPEG_FLAGS = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
_HUES = ["#" + bytes(round(255 * c) for c in colorsys.hsv_to_rgb(hue / 256, 0.8, 0.95)).hex() for hue in range(256)]


@dataclass(frozen=True)
class Card:
    image_index: int
    name: str
    tag: str
    captions: Sequence[str] = ()
    kind: str = "plain"  # a CSS class suffix: "plain", "right" or "wrong"
    swatches: Sequence[str] = ()  # a CSS color per stripe
    gap_after: bool = False
    data_uri: str | None = None


@dataclass(frozen=True)
class Strip:
    """A row of cards: a query followed by its candidates in one run.

    boxplots: by channel label, each stripe's minimum, three quartiles and maximum, in 0..255.
    """

    title: str
    color: str
    description: str
    cards: Sequence[Card]
    boxplots: Mapping[str, list[list[float]]]


@dataclass(frozen=True)
class StripOptions:
    candidate_count: int = 7
    show_stripes: bool = False
    show_names: bool = False
    show_boxplots: bool = False


def encode_data_uri(image: Array) -> str:
    """Re-encode as JPEG, which strips the file's metadata and supports formats that browsers cannot decode."""
    height, width = image.shape[:2]
    if (scale := _MAX_IMAGE_SIZE / max(height, width)) < 1:
        image = resize_image(image, (max(1, round(height * scale)), max(1, round(width * scale))))
    _, encoded = cv2.imencode(".jpg", image, _JPEG_FLAGS)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.tobytes()).decode()


def attach_images(dataset: StoredDataset, groups: Sequence[Sequence[Card]]) -> list[list[Card]]:
    """Return the cards with `data_uri` set, reading all images in one batch."""
    if not dataset.has_images:
        return [list(group) for group in groups]
    files = dataset.read_images({card.image_index for group in groups for card in group})
    return [
        [replace(card, data_uri=_convert_to_data_uri(files[card.image_index], card.name)) for card in group]
        for group in groups
    ]


@lru_cache(maxsize=2048)
def _convert_to_data_uri(data: bytes, name: str) -> str:
    return encode_data_uri(decode_image(data, name))


def build_image_card(
    dataset: StoredDataset, image_index: int, tag: str, *captions: str, kind: str = "plain", gap_after: bool = False
) -> Card:
    return Card(int(image_index), dataset.labels.names[image_index], tag, captions, kind, gap_after=gap_after)


def build_candidate_card(result: QueryResult, candidate: int, label: str, *captions: str) -> Card:
    person_ids = result.run.dataset.labels.person_ids
    symbol, kind = ("✓", "right") if person_ids[candidate] == person_ids[result.query] else ("✗", "wrong")
    return build_image_card(result.run.dataset, candidate, f"{label} {symbol} {kind}", *captions, kind=kind)


def format_label_captions(run: Run, image_index: int) -> list[str]:
    """Return a caption for the person ID, and one for the camera if it is known."""
    person_id, camera = run.labels.person_ids[image_index], run.labels.cameras[image_index]
    is_distractor = person_id == DISTRACTOR_ID and run.labels.person_codes[image_index] not in run.person_codes
    return ["distractor" if is_distractor else f"person {person_id}", *format_camera_caption(camera)]


def format_camera_caption(camera: str) -> list[str]:
    return [camera if camera.casefold().startswith("cam") else f"camera {camera}"] if camera else []


def build_thumbnail_card(result: QueryResult) -> Card:
    """Return the query's card, tagged with the rank of its first true match."""
    tag, kind = ("✓ 1", "right") if result.rank == 1 else (f"✗ {result.rank:,}", "wrong")
    return Card(result.query, result.name, tag, kind=kind)


def build_gallery_card(result: QueryResult, config: AmbiguityConfig) -> Card:
    card, captions = build_thumbnail_card(result), format_label_captions(result.run, result.query)[:1]
    if ambiguity := result.get_ambiguity(config):
        captions.append(f"AR {ambiguity[0]:.2f}")
    return replace(card, tag=card.tag.replace(" ", " rank "), captions=[*captions, f"trial {result.trial}"])


def build_candidate_strips(
    context: PageContext, results: Sequence[QueryResult], options: StripOptions, include_images: bool = True
) -> list[Strip]:
    """Without `include_images`, the cards are anonymous: they have no image, label or file name."""
    groups = [_build_strip_cards(result, context.config, options) for result in results]
    if include_images:
        groups = attach_images(context.dataset, groups)
    else:
        groups = [[replace(card, name="", captions=()) for card in group] for group in groups]
    return [
        Strip(
            format_run_name(result.run),
            context.styles[result.run].color,
            _describe_result(result, context.config),
            cards,
            _compute_boxplots(result, context.config) if options.show_boxplots else {},
        )
        for result, cards in zip(results, groups, strict=True)
    ]


def _compute_boxplots(result: QueryResult, config: AmbiguityConfig) -> dict[str, list[list[float]]]:
    """Use Plotly's quartile method, so that the exported figure has the same boxes."""
    quantiles = np.quantile(result.get_stripe_values(config), [0, 0.25, 0.5, 0.75, 1], axis=0, method="hazen")
    return dict(zip(config.stripe_measure.channels, quantiles.T.tolist(), strict=True))


def _describe_result(result: QueryResult, config: AmbiguityConfig) -> str:
    text = f"right person at rank {result.rank:,}"
    if not config.measure.is_calibrated and (ambiguity := result.get_ambiguity(config)):
        text += ", ambiguity {:.3f} ({})".format(*ambiguity)
    if ambiguity := result.get_ambiguity(AmbiguityConfig.create("doubt")):
        probability = ambiguity[0]
        percent = "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"
        text += f", doubt {percent}"
    return text


def _build_strip_cards(result: QueryResult, config: AmbiguityConfig, options: StripOptions) -> list[Card]:
    """Return the query, its top candidates, and its first true match if that ranks below them."""
    run, query = result.run, result.query
    count = max(options.candidate_count, config.top_m) if options.show_stripes else options.candidate_count
    candidates = dict(enumerate(result.get_candidates(min(count, MAX_CANDIDATES)), 1))
    if is_match_omitted := result.rank > len(candidates):
        candidates[result.rank] = run.first_matches[result.row]
    cards = [build_image_card(run.dataset, query, "query", *format_label_captions(run, query), gap_after=True)]
    for rank, candidate in candidates.items():
        captions = format_label_captions(run, candidate) + _format_score_caption(result, rank)
        cards.append(build_candidate_card(result, candidate, f"{rank:,}", *captions))
    if is_match_omitted:
        cards[-2] = replace(cards[-2], gap_after=True)
    if options.show_names:
        cards = [replace(card, captions=[*card.captions, card.name]) for card in cards]
    if options.show_stripes:
        cards = [replace(card, swatches=_compute_swatches(run.dataset, card.image_index, config)) for card in cards]
    return cards


def _format_score_caption(result: QueryResult, rank: int) -> list[str]:
    """Use the model's native unit. Distances are stored negated."""
    if (score := result.get_score(rank)) is None:
        return []
    unit = get_score_unit(result.run)
    number = f"{0.0 - score if is_distance(unit) else score:#.4g}".rstrip(".")
    return [f"{unit.replace('squared distance', 'distance²')} {number}"]


def _compute_swatches(dataset: StoredDataset, image_index: int, config: AmbiguityConfig) -> list[str]:
    """Return a CSS color per stripe: its modal hue, its mean color, or a gray that darkens with texture."""
    descriptor = config.stripe_measure.descriptor
    if not dataset.has_images or descriptor is None:
        return []
    values = dataset.get_descriptor(descriptor)[image_index, get_stripe_slice(config.stripes)]
    if descriptor == Descriptor.HUE:
        return [_HUES[hue] for hue in values[:, 0]]
    if descriptor == Descriptor.COLOR:
        colors = cv2.cvtColor(values[None], cv2.COLOR_Lab2RGB)[0]
    else:
        colors = np.repeat(255 - values.max(axis=1, keepdims=True), 3, axis=1)
    return ["#" + color.tobytes().hex() for color in colors]


def build_boundary_cards(run: Run, probes: Probes, indices: Array) -> dict[int, list[Card]]:
    """Map each of the probe `indices` to the cards of its query and its top-1 candidate."""
    pairs = []
    for index in indices:
        query_tag = "stranger" if probes.kinds[index] == ProbeKind.NON_MATED else "query"
        query = build_image_card(run.dataset, probes.queries[index], query_tag)
        tag, kind = ("✓ right", "right") if probes.kinds[index] == ProbeKind.CORRECT else ("✗ wrong", "wrong")
        caption = f"{probes.scale.convert_units(probes.risks[index]):.4g}"
        pairs.append([query, build_image_card(run.dataset, probes.top1[index], tag, caption, kind=kind)])
    return dict(zip(indices.tolist(), attach_images(run.dataset, pairs), strict=True))
