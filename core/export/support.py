"""Which runs can be exported. These checks read only metadata, so a refusal is immediate."""

from core.errors import Option, UserError
from core.matchers.registry import get_matcher_type
from core.pipeline.specs import FUSED, NETWORK
from core.postprocess.settings import EXPAND_NEIGHBORS, NORMALIZE_SCORES, RERANK
from core.workspace.metadata import IMPORTED
from core.workspace.run import Run

_STEP_CAUSES = {RERANK: "depend on the other queries", EXPAND_NEIGHBORS: "depend on the other gallery images"}
_RULE_FIX = "To threshold the scores of your own program instead, save a rule with `reidlens decide --rule`."


def check_has_embeddings(run: Run) -> None:
    metadata = run.metadata
    if metadata.algorithm == FUSED:
        raise UserError(
            f"'{run.name}' fuses scores that are standardized over the gallery, so it has no embedding per image.",
            f"Export the run of one component: {', '.join(metadata.parameters['parts'])}.",
        )
    if metadata.algorithm == IMPORTED and "metric" not in metadata.parameters:
        cause = f"'{run.name}' was imported as {metadata.parameters.get('kind', 'scores')}, so it has no embeddings."
        raise UserError(cause, "Import the query and gallery features instead.", _RULE_FIX)
    if metadata.algorithm not in (NETWORK, IMPORTED) and not get_matcher_type(metadata.algorithm).has_features:
        cause = f"{metadata.algorithm} only scores pairs, so '{run.name}' has no embeddings."
        raise UserError(cause, t"Export a run of lomo-xqda, or of a network that {Option('model')} names.")


def check_model_export(run: Run) -> None:
    metadata = run.metadata
    if metadata.algorithm not in (NETWORK, IMPORTED, FUSED):
        raise UserError(
            f"'{run.name}' uses the matcher {metadata.algorithm}, which has no ONNX graph.",
            t"Export a run of a network, computed with `reidlens run` and {Option('model')}.",
            _RULE_FIX,
        )
    check_has_embeddings(run)
    for step, cause in _STEP_CAUSES.items():
        if step in metadata.steps:
            raise UserError(
                t"'{run.name}' uses {Option(step)}, whose scores {cause}, so no model can compute them per image.",
                t"Compute the run with {Option(NORMALIZE_SCORES)} instead, and export that.",
            )
    if metadata.algorithm == NETWORK and "model_hash" not in metadata.scorer_metadata:
        raise UserError(
            f"'{run.name}' was computed by a Python function, which has no ONNX graph.",
            "Export the network to ONNX, and run that file.",
            "Alternatively, import its features, and export that run's transforms alone.",
        )
    if run.results[0].trial.rule.pool_tracklets:
        raise UserError(
            f"'{run.name}' averages each tracklet's features, so its thresholds do not apply to single images.",
            t"Compute the run with a {Option('protocol')} that ranks images.",
            _RULE_FIX,
        )
