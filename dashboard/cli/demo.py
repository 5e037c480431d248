"""The demo's synthetic datasets and runs."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from core import api
from core.api.options import DemoOptions
from core.datasets.synthetic import synthetic_source
from core.datasets.synthetic.campus import campus_source
from core.datasets.synthetic.street import write_street_sequence


def compute_demo_runs(options: DemoOptions) -> None:
    """The quickest run is first. The dashboard opens the dataset of the newest run, so that is the same at the end."""
    run = partial(api.run, workspace=options.workspace, progress=options.progress)
    pedestrians = synthetic_source()
    run(pedestrians, "histogram")
    run(pedestrians, ["cooccurrence", "sdalf"])
    with TemporaryDirectory() as directory:
        run(write_street_sequence(Path(directory, "Synthetic street")), "histogram", gap=[10, 30, 60])
    campus = campus_source()
    run(campus, ["lomo-xqda", "histogram"], settings={"stripes": [1, 3, 6]})
    run(campus, "lomo-xqda", centre_cameras=True)
    run(pedestrians, "usl")
