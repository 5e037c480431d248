"""Short keys that identify a correction in a URL. Two runs that suggest the same correction give it the same key."""

import re
from collections.abc import Iterable

import numpy as np

from core.audit.results import Audit, AuditIssue, DuplicateIdentity, MislabeledImage

_KEY = re.compile(r"([mtc])([0-9]{1,9})(?:-([0-9]{1,9}))?")


def get_key_prefix(dataset_key: str) -> str:
    return dataset_key[:5]


def encode_issue(audit: Audit, issue: AuditIssue) -> str:
    """After the prefix: `m` with an image and a person code, `t` with two person codes, or `c` with an image."""
    codes, prefix = audit.run.labels.person_codes, get_key_prefix(audit.run.dataset.key)
    if isinstance(issue, MislabeledImage):
        return f"{prefix}m{issue.image}-{codes[issue.suggested_example]}"
    if isinstance(issue, DuplicateIdentity):
        return "{}t{}-{}".format(prefix, *sorted(codes[[issue.first_image, issue.second_image]]))
    return f"{prefix}c{min(issue.images)}"


def decode_issues(audit: Audit, keys: Iterable[str]) -> list[AuditIssue]:
    """Return the corrections, without strengths. A key that is invalid for the audited dataset is skipped."""
    codes, prefix = audit.run.labels.person_codes, get_key_prefix(audit.run.dataset.key)
    examples = dict(zip(*(array.tolist() for array in np.unique(codes, return_index=True)), strict=True))
    groups, issues = {min(group.images): group for group in audit.duplicate_images}, list[AuditIssue]()
    for match in filter(None, (_KEY.fullmatch(key, len(prefix)) for key in keys if key.startswith(prefix))):
        kind, first, second = match[1], int(match[2]), examples.get(int(match[3])) if match[3] else None
        if kind == "c" and first in groups:
            issues.append(groups[first])
        elif kind == "m" and first < len(codes) and second is not None:
            issues.append(MislabeledImage(first, second, first, 0))
        elif kind == "t" and first in examples and second is not None:
            issues.append(DuplicateIdentity(examples[first], second, 0))
    return issues
