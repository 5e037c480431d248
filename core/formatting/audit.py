"""An audit's findings, JSON records and terminal text."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from core.audit.label_issues import MAX_ISSUES
from core.audit.results import Audit, AuditIssue, Coverage, DuplicateIdentity, DuplicateScope, MislabeledImage
from core.datasets.dataset import Dataset
from core.datasets.layouts.registry import MANIFEST
from core.datasets.sequences.config import BOX_SOURCE_COLUMN
from core.datasets.source import Source
from core.errors import Option, UserError
from core.formatting.numbers import format_count
from core.formatting.runs import format_conditions

if TYPE_CHECKING:
    from core.analysis.difficulty import Difficulty

_PREVIEW_LENGTH = 10
_TOO_FEW_IMAGES = "There are too few pictures of each person to judge the labels."
_TITLES = {
    "suspects": "Pictures that look more like another person",
    "twins": "Labels that seem one person",
    "copies": "Copies",
}


def get_issues(audit: Audit, kind: str) -> Sequence[AuditIssue]:
    """Return the list whose public name is `kind`."""
    issues: dict[str, Sequence[AuditIssue]] = {
        "suspects": audit.mislabeled_images,
        "twins": audit.duplicate_identities,
        "copies": audit.duplicate_images,
    }
    if kind not in issues:
        raise UserError(t"{Option('kind')} cannot be '{kind}': expected one of {', '.join(issues)}.")
    return issues[kind]


def format_dataset_headline(audit: Audit, difficulty: Difficulty | None) -> str:
    """Leaked copies come from the pixels, so they take precedence over the model's suggestions."""
    if leak_count := sum(group.scope is DuplicateScope.TRAIN_TEST for group in audit.duplicate_images):
        return f"The training set has copies of {format_count(leak_count, 'test picture')}."
    if audit.can_judge_labels:
        count = len(audit.mislabeled_images) + len(audit.duplicate_identities)
        quantity = _format_bound(audit) + format_count(count, "label") if count else "no label"
        return f"{audit.run.name} suggests checking {quantity}."
    if difficulty:
        return f"{difficulty.level_counts[-1] / len(difficulty.images):.0%} of the pictures have many look-alikes."
    return _TOO_FEW_IMAGES


def list_audit_findings(audit: Audit) -> list[str]:
    return [_describe_label_issues(audit), describe_coverage(audit.coverage), _describe_duplicate_images(audit)]


def _format_bound(audit: Audit) -> str:
    return "at least " if len(audit.mislabeled_images) >= MAX_ISSUES else ""


def _describe_label_issues(audit: Audit) -> str:
    return (
        f"{audit.run.name} doubts the labels of {_format_bound(audit)}"
        f"{format_count(len(audit.mislabeled_images), 'picture')}, and takes "
        f"{format_count(len(audit.duplicate_identities), 'pair')} of labels for one person."
    )


def format_audit_caveat(audit: Audit) -> str:
    return (
        f"These are the model’s suggestions, made from its {'features' if audit.is_from_features else 'answers'}. "
        "Many will be its own mistakes, so check each by eye, from the top."
    ) + ("" if audit.can_judge_labels else " With two pictures a person, a hard match looks just like a wrong label.")


def describe_manifest_usage(dataset: Dataset, source: Source | None) -> str:
    """Say where the corrected manifest must be saved, so that its paths resolve."""
    if (
        dataset.encoded_images is None
        or BOX_SOURCE_COLUMN in dataset.columns
        or (source and source.layout == "synthetic")
    ):
        return "The manifest records your corrections, but cannot be run: this dataset has no file per picture."
    location = f"in the dataset’s folder, which holds {dataset.names[0].partition('/')[0]}"
    if dataset.names[0].startswith("/") or (source and (source.manifest_text or source.layout == MANIFEST)):
        location = "beside the original manifest"
    return (
        f"Save the file under its name {location} (extract a zip first). Then give its path in place of the "
        "dataset’s, with the same options. The original dataset reads as before."
    )


def describe_coverage(coverage: Coverage) -> str:
    total, unchecked_count = coverage.identity_count, coverage.identity_count - coverage.checked_count
    quantity = f"{coverage.checked_count:,} of the" if unchecked_count else "all"
    text = f"The labels of {quantity} {total:,} people were checked."
    if unchecked_count:
        text += f" No trial tests the other {unchecked_count:,}, and the audit had no embeddings of them."
    if coverage.training_count:
        text += (
            f" Of those checked, {coverage.training_count:,} only train in this run: if the model was trained on them "
            "beforehand, it has learned their labels and will miss errors there."
        )
    return text


def summarize_audit(audit: Audit, accepted_count: int = 0) -> list[str]:
    """Return the findings for a reader who cannot inspect the images. `accepted_count` suggestions were confirmed."""
    findings = [_TOO_FEW_IMAGES]
    if audit.can_judge_labels:
        findings = [f"{_describe_label_issues(audit)} Many of these will be its own mistakes."]
        findings.append(describe_coverage(audit.coverage))
    if accepted_count:
        findings.append(f"The report’s author accepted {format_count(accepted_count, 'correction')}, not applied here.")
    return [*findings, _describe_duplicate_images(audit)] if audit.run.dataset.has_images else findings


def _describe_duplicate_images(audit: Audit) -> str:
    if not audit.run.dataset.has_images:
        return "Copies are found from the pixels, and these results came without pictures."
    if not audit.duplicate_images:
        return "The pixels show no copies among the pictures."
    counts = Counter(group.scope for group in audit.duplicate_images)
    leaks = [
        f"{counts[scope]:,} between {scope}" for scope in (DuplicateScope.TRAIN_TEST, DuplicateScope.QUERY_GALLERY)
    ]
    return (
        f"The pixels show {format_count(counts.total(), 'group')} of exact or near copies, with {' and '.join(leaks)}."
    )


def build_issue_record(issue: AuditIssue, dataset: Dataset) -> dict[str, Any]:
    names, person_ids = dataset.names, dataset.person_ids
    if isinstance(issue, MislabeledImage):
        return {
            "image": names[issue.image],
            "person": person_ids[issue.image],
            "suggested": person_ids[issue.suggested_example],
            "strength": issue.strength,
            "suggested_example": names[issue.suggested_example],
            "person_example": names[issue.labeled_example],
        }
    images = (issue.first_image, issue.second_image) if isinstance(issue, DuplicateIdentity) else issue.images
    record = {"images": [names[image] for image in images], "people": [person_ids[image] for image in images]}
    if isinstance(issue, DuplicateIdentity):
        return record | {"strength": issue.strength}
    return record | {"exact": issue.is_exact, "concern": issue.scope.value}


def format_audit(audit: Audit, kind: str | None) -> str:
    """Return the findings and the complete list of `kind`, or a preview of every list if `kind` is None."""
    lines = [*format_conditions([audit.run]), *list_audit_findings(audit), format_audit_caveat(audit)]
    for name in [kind] if kind else _TITLES:
        if issues := get_issues(audit, name):
            displayed_issues = issues if kind else issues[:_PREVIEW_LENGTH]
            lines += ["", _TITLES[name], *(f"  {_format_issue(issue, audit.run.labels)}" for issue in displayed_issues)]
            if len(displayed_issues) < len(issues):
                lines.append(f"  See all {len(issues):,} with {Option('kind', name)}.")
    return "\n".join(lines)


def _format_issue(issue: AuditIssue, dataset: Dataset) -> str:
    record = build_issue_record(issue, dataset)
    if isinstance(issue, MislabeledImage):
        return "{image} is labelled {person} and looks like {suggested}".format_map(record)
    if isinstance(issue, DuplicateIdentity):
        return "{} and {}, as in {} and {}".format(*record["people"], *record["images"])
    return f"{issue.scope}, {'exact' if issue.is_exact else 'near'}: {', '.join(record['images'])}"
