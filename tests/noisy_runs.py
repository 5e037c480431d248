"""Imported runs of adjustable accuracy on the same queries."""

import numpy as np

from core import api


def import_noisy_run(workspace, name, noise, seed=0, identity_count=150, **options):
    """Accuracy decreases with `noise`. Each `identity_count` gives a different dataset."""
    labels = np.arange(3 * identity_count) % identity_count
    features = np.random.default_rng(identity_count).normal(size=(identity_count, 16))[labels]
    features = (features + noise * np.random.default_rng(seed).normal(size=features.shape)).astype(np.float32)
    arrays = {"query_f": features[:identity_count], "gallery_f": features[identity_count:]}
    arrays |= {"query_label": labels[:identity_count], "gallery_label": labels[identity_count:]}
    return api.import_results(arrays, name=name, workspace=workspace, **options)
