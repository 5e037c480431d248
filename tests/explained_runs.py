"""A run that scores each identity by the mean over its two gallery images, as CUHK01's protocol does."""

import cv2

from core import api
from core.workspace.workspace import Workspace
from tests.pedestrians import render_pedestrian


def make_pooled_run(directory, algorithm, **options):
    campus = directory / "CUHK01" / "campus"
    campus.mkdir(parents=True)
    for person in range(1, 17):
        for image_number, shot in enumerate((0, 2, 1, 3), 1):
            cv2.imwrite(str(campus / f"{person:04}{image_number:03}.png"), render_pedestrian(person, shot))
    workspace = directory / "workspace"
    api.run(campus.parent, algorithm, trials=2, settings={"codebook_size": 30}, workspace=workspace, **options)
    return Workspace(workspace).list_runs()[0]
