"""Protocol variants that any dataset derives from its cameras, outfits and tracklets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from core.datasets.protocols import STANDARD, Protocol
from core.datasets.source import Source


def build_source(layout: str, protocols: Sequence[Protocol], notes: Sequence[str] = ()) -> Source:
    """Combine `protocols`, of which the first is the default, with the variants that their dataset supports.

    Existing variants are not added again, so a source can be rebuilt after its dataset gains columns.
    """
    dataset, derived = protocols[0].dataset, []
    if protocols[0].rule.frame_gap or protocols[0].rule.within_camera:  # the variants need global person IDs
        return Source(layout, protocols[0], tuple(notes))
    if any(dataset.columns.get("tracklet", ())) and not protocols[0].rule.pool_tracklets:
        derived.append(replace(protocols[0], name="single-frames"))
        clause = "each tracklet counts as one image"
        protocols = [_derive_variant(protocol, protocol.name, clause, pool_tracklets=True) for protocol in protocols]
    default, *variants = protocols
    if any(dataset.columns.get("outfit", ())):
        default = replace(default, name="general") if default.name == STANDARD else default
        clause = "only a match known to be in {} outfit counts"
        derived.append(_derive_variant(default, "clothes-changing", clause.format("another"), outfit="other"))
        derived.append(_derive_variant(default, "same-clothes", clause.format("the same"), outfit="same"))
    if len(set(dataset.cameras) - {""}) > 1:
        clause = "all images of the query's camera are ignored"
        derived.append(_derive_variant(default, "other-cameras-only", clause, exclude_query_camera=True))
    for column, effect in ("outfit", "the outfit protocols ignore"), ("tracklet", "count as single-frame tracklets"):
        if missing_count := list(dataset.columns.get(column, ())).count(""):
            notes = [*notes, f"Images with no {column}, which {effect}: {missing_count:,}."]
    existing_names = {protocol.name for protocol in protocols}
    variants += [protocol for protocol in derived if protocol.name not in existing_names]
    return Source(layout, default, tuple(dict.fromkeys(notes)), tuple(variants))


def _derive_variant(protocol: Protocol, name: str, clause: str, **rule_changes: Any) -> Protocol:
    rule = replace(protocol.rule, **rule_changes)
    return replace(protocol, name=name, query_clause=f"{protocol.query_clause}; {clause}", rule=rule)
