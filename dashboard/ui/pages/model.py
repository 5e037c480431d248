"""The Model page: the visual words and weights of a model, and the decomposition of one pair's score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import streamlit as st

from core.analysis import explanation
from core.analysis.evidence import compute_evidence
from core.analysis.explanation import ScoreExplanation
from core.analysis.queries import QueryResult, list_query_results
from core.arrays import Array
from core.errors import UserError
from core.formatting.evidence import list_evidence_findings
from core.formatting.findings import describe_query
from core.matchers.explanation import GALLERY, QUERY, Explanation, WordPairExample
from core.workspace.images import load_images
from core.workspace.run import Run
from dashboard.charts import explanation as charts
from dashboard.charts.context import PageContext
from dashboard.components.cards import Card, build_image_card, encode_data_uri
from dashboard.ui.state.context import get_query_run, get_run_label, resolve_query, set_selected_query
from dashboard.ui.state.permissions import redact_server_paths
from dashboard.ui.state.url import UrlState, url_field
from dashboard.ui.widgets import elements, inputs

_WORD_PAIR_COUNT = 3
_MAX_LISTED_PAIRS = 6


class ModelState(UrlState):
    """Each field holds the label of its control's option. The query is that of `Selection`."""

    run_name: str = url_field("model", default="", per_dataset=True)
    candidate: str = url_field("pair_answer", default="Answer 1")
    image_pair: str = url_field("pair_pictures", default="", per_dataset=True)
    vocabulary: str = url_field("vocabulary", default="", per_dataset=True)
    word: str = url_field("word", default="", per_dataset=True)


@dataclass(frozen=True, eq=False)
class _ImagePair:
    """A query and a gallery image under one vocabulary of a model. `pixels` holds decoded images by index."""

    run: Run
    model: Explanation
    images: tuple[int, int]
    vocabulary: int
    pixels: Mapping[int, Array]

    def get_words(self, image: int, subset: int) -> Array:
        return self.model.get_word_image(image, subset, self.vocabulary)

    def build_card(self, image: int, tag: str, pixels: Array, *captions: str) -> Card:
        return replace(build_image_card(self.run.dataset, image, tag, *captions), data_uri=encode_data_uri(pixels))

    def build_word_pair_cards(self, example: WordPairExample) -> list[Card]:
        def build_word_card(image: int, subset: int, word: int, tag: str) -> Card:
            pixels = charts.draw_region(self.pixels[image], self.get_words(image, subset) == word, example.weight > 0)
            return self.build_card(image, tag, pixels, f"word {word}")

        return [
            build_word_card(example.query, QUERY, example.query_word, f"{example.weight:+.2g}"),
            build_word_card(example.gallery, GALLERY, example.gallery_word, "with"),
        ]


def show_page(context: PageContext) -> None:
    runs = list(filter(explanation.is_explainable, context.dataset_runs))
    if not runs:
        headline = "This page looks inside models of visual words, and no run here is one."
        command = f"reidlens run DATA -a {' -a '.join(explanation.list_explainable_algorithms())}"
        elements.show_heading(context, [headline, f"Make such a run with: {command}"])
        return
    header, toolbar = st.container(), st.container(horizontal=True)
    with toolbar:
        run, notices = _select_run(runs, get_query_run(context.dataset_runs))
    result, fallback_notices = resolve_query(run, QueryResult(run, 0))
    if fallback_notices:
        with header:
            headline = f"{run.name} did not make the search that you chose, so it cannot explain it."
            elements.show_heading(context, [headline])
        st.button(f"Show one of its searches from trial {result.trial}", on_click=set_selected_query, args=(result,))
        return
    with toolbar:
        _select_query(result)
        candidate, rank = _select_candidate(result)
    try:
        score = explanation.explain_score(result, candidate)
    except UserError as error:
        with header:
            headline = f"The search for {result.name} in trial {result.trial} cannot be explained."
            elements.show_heading(context, [headline, redact_server_paths(str(error))], notices)
        return
    with toolbar:
        images, vocabulary = _select_images(run, score), _select_vocabulary(score.model)
    with header:
        elements.show_heading(context, _format_findings(result, candidate, rank, score, images), notices, runs=[run])

    pair = _ImagePair(run, score.model, images, vocabulary, load_images(context.dataset, images))
    _show_words(pair)
    _show_contributions(score.contributions[images])
    _show_regions(pair)
    _show_weights(pair, explanation.find_learned_examples(run, result.trial, vocabulary, _WORD_PAIR_COUNT))


def open_model_page(result: QueryResult) -> None:
    """Navigate to the explanation of the top-1 candidate of `result`."""
    state = ModelState.get()
    state.run_name = get_run_label(result.run)
    state.reset("candidate", "image_pair", "word")
    set_selected_query(result)
    st.session_state.next_page = "model"


def _select_run(runs: Sequence[Run], query_run: Run | None) -> tuple[Run, list[str]]:
    """`query_run` is the run in which the query was selected."""
    tooltip = "The runs of this dataset that can be looked into."
    run = inputs.select_run("Model", runs, ModelState.get(), "run_name", tooltip, query_run)
    if query_run is None or query_run in runs:
        return run, []
    return run, [f"{query_run.name} has no model to look into. This is the same search as {run.name} made it."]


def _select_query(result: QueryResult) -> None:
    """Offer the queries of all trials, but only the trials of the selected query, so that a trial keeps the person."""
    run, names = result.run, result.run.dataset.labels.names
    queries = {names[query]: query for query in np.unique(run.queries).tolist()}

    def set_query(query: int, trial: int) -> None:
        set_selected_query(min(list_query_results(run, query), key=lambda other: other.trial != trial))

    binding = inputs.bind_option(
        "model_query", queries, result.name, lambda name: set_query(queries[name], result.trial)
    )
    st.selectbox("Query", help="The picture that is searched for.", **binding)
    if len(run.splits) > 1:
        trials = [other.trial for other in list_query_results(run, result.query)]
        tooltip = f"Of the {len(run.splits)} trials, those that search for this picture. Each has a model of its own."
        binding = inputs.bind_option("model_trial", trials, result.trial, partial(set_query, result.query))
        st.selectbox("Trial", help=tooltip, width=100, **binding)


def _select_candidate(result: QueryResult) -> tuple[int, int]:
    """Return the selected gallery image and its rank."""
    options = {"The true match": (int(result.run.first_matches[result.row]), result.rank)}
    options |= {f"Answer {rank}": (int(image), rank) for rank, image in enumerate(result.get_candidates(10), 1)}
    tooltip = "The gallery picture that it is compared with."
    return inputs.select_option("Paired with", options, ModelState.get(), "candidate", tooltip)


def _select_images(run: Run, score: ScoreExplanation) -> tuple[int, int]:
    if len(score.contributions) == 1:
        return next(iter(score.contributions))
    pairs = {_format_pair(run, images): images for images in score.contributions}
    tooltip = "The pairs of pictures whose scores are averaged."
    return inputs.select_option("Pictures", pairs, ModelState.get(), "image_pair", tooltip)


def _format_pair(run: Run, images: tuple[int, int]) -> str:
    return " with ".join(run.dataset.labels.names[image] for image in images)


def _select_vocabulary(model: Explanation) -> int:
    if len(model.vocabularies) == 1:
        return 0
    indices = {name: index for index, name in enumerate(model.vocabularies)}
    return inputs.select_option(
        "Vocabulary", indices, ModelState.get(), "vocabulary", "Each describes the pixels in its own way."
    )


def _format_findings(
    result: QueryResult, candidate: int, rank: int, score: ScoreExplanation, images: tuple[int, int]
) -> list[str]:
    run, is_pooled = result.run, len(score.contributions) > 1
    sentences = [
        *list_evidence_findings(compute_evidence(result, candidate, score), rank),
        f"{describe_query(result)} "
        f"{run.name} gives this {'person' if is_pooled else 'pair'} a score of {score.score:.2f}.",
    ]
    if is_pooled:
        items = [
            f"{sum(terms.values()):.2f} for {_format_pair(run, pair)}" for pair, terms in score.contributions.items()
        ]
        text = "; ".join(items[:_MAX_LISTED_PAIRS]) + ("; and so on" if len(items) > _MAX_LISTED_PAIRS else "")
        sentences.append(f"That score is the mean over {len(items)} pairs of pictures: {text}.")
        sentences.append(f"The rest of the page looks at {_format_pair(run, images)}.")
    return sentences


def _show_words(pair: _ImagePair) -> None:
    model, query, names = pair.model, pair.images[QUERY], pair.run.dataset.labels.names
    elements.show_section(
        "From pictures to words",
        "The model sorts small patches into “words”, and learns which words in one camera turn into which in the "
        "other. A word image paints each patch in the mean colour of its word. A kernel map spreads one word to its "
        "surroundings, so that it can meet words at nearly the same place in the other picture.",
    )
    card_container = st.container()
    options = {f"word {word}": word for word in model.rank_words_by_area(query, QUERY, pair.vocabulary)}
    tooltip = "Those that cover most of the person come first."
    word = inputs.select_option("Word of the query", options, ModelState.get(), "word", tooltip, width=200)
    groups = []
    for subset, (image, tag) in enumerate(zip(pair.images, ("query", "answer"), strict=True)):
        word_image = charts.draw_words(pair.get_words(image, subset), model.get_word_colors(subset, pair.vocabulary))
        image_card = pair.build_card(image, tag, charts.enlarge_image(pair.pixels[image]), names[image])
        groups.append([image_card, pair.build_card(image, "word image", word_image)])
    region = charts.draw_region(pair.pixels[query], pair.get_words(query, QUERY) == word)
    kernel_map = charts.draw_kernel(model.compute_kernel_map(query, word, pair.vocabulary))
    groups.append([pair.build_card(query, f"word {word}", region), pair.build_card(query, "kernel map", kernel_map)])
    with card_container:
        elements.show_macro("groups", dict(enumerate(groups)), large=True)


def _show_contributions(contributions: Mapping[str, float]) -> None:
    terms = ", ".join(f"{name} {value:+.2f}" for name, value in contributions.items())
    caption = f"These two pictures score {sum(contributions.values()):.2f}, the sum of: {terms}."
    if "bias" in contributions:
        caption += " The bias is the same for every pair of a trial, so it changes no rank."
    if "region statistics" in contributions:
        caption += " The region statistics compare the overall look: how colours and edges vary down the body."
    elements.show_section("The parts of the score", caption)
    elements.show_chart(charts.plot_contributions(contributions, "Contribution to the score"), "parts")


def _show_regions(pair: _ImagePair) -> None:
    decomposition = pair.model.explain_pair(*pair.images, pair.vocabulary)
    elements.show_section(
        f"Where the {pair.model.vocabularies[pair.vocabulary]} part comes from",
        "Blue (+) speaks for the same person and orange (−) against. "
        "First the regions, then the word pairs that count most.",
    )
    heatmaps = [(image, charts.draw_contributions(pair.pixels[image], decomposition.regions)) for image in pair.images]
    groups = [[pair.build_card(image, "regions", heatmap) for image, heatmap in heatmaps]]
    words = [np.unique(pair.get_words(image, subset)) for subset, image in enumerate(pair.images)]
    contributions = decomposition.word_pairs[np.ix_(*words)]
    order = np.argsort(-contributions, axis=None)
    for flat_index in dict.fromkeys([*order[:_WORD_PAIR_COUNT], *order[-_WORD_PAIR_COUNT + 1 :]]):
        row, column = np.unravel_index(flat_index, contributions.shape)
        example = WordPairExample(words[0][row], words[1][column], float(contributions[row, column]), *pair.images)
        groups.append(pair.build_word_pair_cards(example))
    elements.show_macro("groups", dict(enumerate(groups)))


def _show_weights(pair: _ImagePair, examples: Sequence[WordPairExample]) -> None:
    elements.show_section(
        "What the model has learned",
        "The weight of every pair of words, "
        "and the most positive and negative weights at work in some true pairs of pictures.",
    )
    chart_column, card_column = st.columns(2)
    with chart_column:
        colors = (pair.model.get_word_colors(subset, pair.vocabulary) for subset in (QUERY, GALLERY))
        elements.show_chart(charts.plot_weights(pair.model.get_weights(pair.vocabulary), *colors), "weights")
    with card_column:
        images = {image for example in examples for image in (example.query, example.gallery)}
        pair = replace(pair, pixels=load_images(pair.run.dataset, images))
        elements.show_macro("groups", dict(enumerate(map(pair.build_word_pair_cards, examples))))
