"""Reference ranking: sort each query's full row of scores."""

import numpy as np


def rank_gallery(dataset, trial, query, row):
    """[(image, score)] in rank order, after the protocol's filter."""
    valid_images = [i for i in [*trial.queries, *trial.gallery] if dataset.person_ids[i] != "-1"]
    has_several_cameras = len({dataset.cameras[i] for i in valid_images} - {""}) > 1

    def is_included(image):
        if dataset.person_ids[image] == "-1" or image == query:
            return False
        same_camera = has_several_cameras and dataset.cameras[image] == dataset.cameras[query] != ""
        return not (same_camera and dataset.person_ids[image] == dataset.person_ids[query])

    entries = [(image, float(score)) for image, score in zip(trial.gallery, row, strict=True) if is_included(image)]
    if trial.rule.pool_identities:
        by_identity = {dataset.person_ids[image]: [] for image in trial.gallery}
        for entry in entries:
            by_identity[dataset.person_ids[entry[0]]].append(entry)
        entries = [
            (max(group, key=lambda entry: entry[1])[0], sum(score for _, score in group) / len(group))
            for group in by_identity.values()
            if group
        ]
    return sorted(entries, key=lambda entry: -entry[1])


def compute_query_metrics(hits):
    """First rank, AP, trapezoid AP and INP of a list of booleans."""
    if not any(hits):
        return 0, np.nan, np.nan, np.nan
    precision = [1.0] + [sum(hits[:rank]) / rank for rank in range(1, len(hits) + 1)]
    ranks = [index + 1 for index, hit in enumerate(hits) if hit]
    return (
        ranks[0],
        np.mean([precision[rank] for rank in ranks]),
        np.mean([(precision[rank - 1] + precision[rank]) / 2 for rank in ranks]),
        len(ranks) / ranks[-1],
    )


def deduplicate_identities(dataset, entries):
    """Each identity's first entry. Every image with person ID 0 is a separate identity."""
    first_entries = {}
    for image, score in entries:
        first_entries.setdefault(
            image if dataset.person_ids[image] == "0" else dataset.person_ids[image], (image, score)
        )
    return list(first_entries.values())
