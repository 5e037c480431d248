"""The summary of an exported model's policy."""

from pathlib import Path
from typing import Any

from core.datasets.sequences.reassociation import TRACKER_CAVEAT
from core.formatting.numbers import format_count, format_percent


def format_model_export(policy: dict[str, Any], directory: Path) -> str:
    verification, identity_count = policy["verification"], policy["tested_gallery"]["identities"]
    lines = [
        f"Wrote {directory / 'model.onnx'} and {directory / 'policy.json'}, for trial {policy['trial']}.",
        f"Verified on {format_count(verification['image_count'], 'image')}: {verification['top1_agreement']:.2%} of "
        f"the top-1 candidates equal the run's, and scores are within {verification['max_score_difference']:.1e}.",
        f"With {identity_count:,} identities and no distractors, {_format_threshold(policy)}",
    ]
    if policy["input"] == "embeddings":
        lines.insert(1, "The run was imported, so the model holds only its transforms, and takes your embeddings.")
    if (query_count := policy["rates"]["queries"]) + 1 < 1 / policy["target_fpir"]:
        lines.append(
            f"A threshold from {format_count(query_count, 'query', 'queries')} cannot hold an FPIR of "
            f"{format_percent(policy['target_fpir'])}. Evaluate on more identities before you deploy it."
        )
    if policy["tracker_output"]:
        lines.append(f"{TRACKER_CAVEAT}.")
    if policy["mask"]["needs_labels"]:
        lines.append("The DIR ignores the query's identity in the query's camera, which a service cannot know.")
    if policy["mask"]["excluded_cameras"]:
        lines.append("The service must ignore the gallery cameras that the policy lists in mask.excluded_cameras.")
    if policy["label_free"]:
        lines.append(f"If it ignores the query's whole camera, {_format_threshold(policy['label_free'])}")
    if policy["cohort_size"]:
        lines.append(
            f"The model contains the embeddings of {policy['cohort_size']:,} training images. "
            "They are derived from people's images, so protect the file as personal data."
        )
    return "\n".join(lines)


def _format_threshold(section: dict[str, Any]) -> str:
    entry = next(e for e in section["thresholds"] if e["gallery_size"] == section["tested_gallery"]["identities"])
    rates = f"FPIR {entry['fpir']:.1%} and DIR {entry['dir']:.1%}"
    return f"accept a score of at least {entry['accept']}: {rates}, cross-fitted by identity."
