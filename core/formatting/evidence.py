"""Sentences that state what raised and what lowered a candidate's score."""

from collections.abc import Mapping

from core.analysis.evidence import Evidence
from core.formatting.numbers import join_words

_COLOR_COUNT = 2
_PART_LABELS = {"region statistics": "overall look"}
_MIN_CONTRIBUTION = 0.005  # a smaller one is displayed as 0.00


def list_evidence_findings(evidence: Evidence, rank: int) -> list[str]:
    """The first finding is the headline. `rank` is the candidate's."""
    parts = {_PART_LABELS.get(name, name): value for name, value in evidence.by_part.items()}
    colors, clauses, findings = evidence.by_color, list[str](), []
    for preposition, sign in ("for", 1), ("against", -1):
        part_names, color_names = _sort_contributors(parts, sign), _sort_contributors(colors, sign)[:_COLOR_COUNT]
        if part_names:
            predicate = preposition if clauses else f"spoke {preposition} them"
            clauses.append(f"the {part_names[0]} {predicate}")
        text = join_words([f"the {name} ({parts[name]:+.2f})" for name in part_names]) or "no part, on balance"
        if color_names:
            color_text = join_words([f"{name} ({colors[name]:+.2f})" for name in color_names])
            text += f". By colour, above all the query’s {color_text}"
        findings.append(f"{preposition.capitalize()} this answer: {text}.")
    baseline = ""
    if evidence.rival_rank:
        rival = "the best wrong answer" if evidence.is_match else "the right person"
        baseline = f", less what it adds for {rival}, at rank {evidence.rival_rank:,}"
    conclusion = ", ".join(clauses) or "no part spoke for or against them"
    return [
        f"{'Right' if evidence.is_match else 'Wrong'} person at rank {rank:,}: {conclusion}.",
        *findings,
        f"Each figure is what that part of the picture adds to the score{baseline}.",
    ]


def _sort_contributors(contributions: Mapping[str, float], sign: int) -> list[str]:
    """Return the names of the contributions with `sign`, by descending magnitude."""
    names = [name for name, value in contributions.items() if sign * value >= _MIN_CONTRIBUTION]
    return sorted(names, key=lambda name: -abs(contributions[name]))
