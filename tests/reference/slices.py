"""Reference implementations of the slice statistics, with explicit sums over queries and pairs."""

import numpy as np


def compute_z_score(slice_mask, outcomes, queries, person_codes):
    weights, centered = slice_mask - slice_mask.mean(), outcomes - outcomes.mean()
    same_row = np.eye(len(outcomes), dtype=bool)
    same_image, same_identity = queries[:, None] == queries, person_codes[:, None] == person_codes
    pooled_variance = sum(
        max(np.outer(centered, centered)[pairs].mean(), 0) * np.outer(weights, weights)[pairs].sum()
        for pairs in (same_row, same_image & ~same_row, same_identity & ~same_image)
        if pairs.any()
    )
    residuals = outcomes - np.where(slice_mask, outcomes[slice_mask].mean(), outcomes[~slice_mask].mean())
    robust_variance = sum((weights * residuals)[person_codes == code].sum() ** 2 for code in set(person_codes))
    return -(weights @ centered) / np.sqrt(max(robust_variance, pooled_variance))


def compute_chance_fractions(run):
    person_ids, cameras, fractions = run.labels.person_ids, run.labels.cameras, []
    for trial in (result.trial for result in run.results):
        query_ids = {person_ids[query] for query in trial.queries}
        for query in run.queries[(run.trial_numbers == trial.number) & (run.first_ranks > 1)]:
            error_types = [
                0 if cameras[image] == cameras[query] else 2 if person_ids[image] in query_ids else 1
                for image in trial.gallery
                if person_ids[image] != person_ids[query]
                and (cameras[query], cameras[image]) not in trial.rule.colocated_cameras
                and not (trial.rule.exclude_query_camera and cameras[image] == cameras[query])
            ]
            fractions.append(np.bincount(error_types, minlength=3) / len(error_types))
    return np.mean(fractions, axis=0)
