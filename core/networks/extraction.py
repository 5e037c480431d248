"""Incremental, cached feature extraction for a dataset's images."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from functools import cached_property, lru_cache

import cv2
import numpy as np

from core.arrays import Array
from core.datasets.images import Images
from core.errors import UserError
from core.networks.base import InferenceOptions, Model, Network
from core.networks.preprocessing import resample_image
from core.parallel import THREAD_COUNT, map_in_threads, split_range
from core.progress import SILENT

_VERSION = 1  # part of run keys and cache names; increment it when a model's features change
_SAVE_INTERVAL_SECONDS = 60
_CHUNK_SIZE = 512


class View(Enum):
    """A transform applied before inference. The values are part of cache names."""

    ORIGINAL = False
    FLIPPED = True
    PERTURBED = "perturbed"  # flipped, darkened, and cropped by a sixth of the width


class NonFiniteFeaturesError(UserError):
    pass


@lru_cache(maxsize=1)
def _load_network(model: Model, options: InferenceOptions) -> Network:
    """Cached, so that checking a run and then executing it loads the model once."""
    return model.load_network(options)


class FeatureExtractor:
    """Caches one table per preprocessing and view, with the fields `image` (sorted), `milliseconds` and `features`."""

    def __init__(self, model: Model, options: InferenceOptions, images: Images) -> None:
        self.model, self.options, self.images = model, options, images
        self._tables: dict[str, Array] = {}

    @cached_property
    def network(self) -> Network:
        return _load_network(self.model, self.options)

    @cached_property
    def fingerprint(self) -> str:
        return f"{_VERSION}:{self.model.compute_fingerprint(self.images, self.options)}"

    def get_features(self, indices: Array, preprocessing: str, view: View = View.ORIGINAL) -> Array:
        """(indices, dimensions) float32. `indices` must not be empty."""
        key = self._get_cache_key(preprocessing, view)
        if len(self._find_missing(key, indices)):
            if (cached := self.images.cache.get(key)) is not None:
                self._tables[key] = cached
            self._fill_table(key, self._find_missing(key, indices), preprocessing, view)
        table = self._tables[key]
        return table["features"][np.searchsorted(table["image"], indices)]

    def list_cached_images(self, preprocessing: str) -> Array:
        """Return the indices for which `get_features` needs no inference."""
        key = self._get_cache_key(preprocessing, View.ORIGINAL)
        table = self._tables[key] if key in self._tables else self.images.cache.get(key)
        return np.arange(0) if table is None else table["image"]

    def get_statistics(self, preprocessing: str) -> tuple[int, float]:
        """The feature dimension, and the median milliseconds per image on all cores, including decoding."""
        table = self._tables[self._get_cache_key(preprocessing, View.ORIGINAL)]
        return table["features"].shape[1], float(np.median(table["milliseconds"]))

    def _get_cache_key(self, preprocessing: str, view: View) -> str:
        options = self.options.size, self.options.output, self.options.provider
        inputs = self.fingerprint, *options, preprocessing, view.value, *self.optional_cache_key
        return "features-" + hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]

    @cached_property
    def optional_cache_key(self) -> tuple[str, ...]:
        """Empty for one vector output and bilinear enlargement of equal-sized images, whose caches stay valid."""
        sample = range(0, len(self.images), max(1, len(self.images) // 16))
        shape, *other_shapes = {self.images.read_image(index).shape[:2] for index in sample}
        is_enlarged = not other_shapes and np.less_equal(shape, self.network.size).all()
        is_default = is_enlarged and self.options.interpolation == "bilinear"
        return self.network.output_cache_key + (() if is_default else (self.options.interpolation,))

    def _read_image(self, index: int, view: View) -> Array:
        """Return uint8 RGB at the network's input size."""
        bgr = self.images.read_image(index)
        if view is View.PERTURBED:
            bgr = (0.8 * bgr[:, bgr.shape[1] // 6 :]).astype(np.uint8)
        bgr = resample_image(bgr, self.network.size, self.options.interpolation)
        return cv2.cvtColor(bgr if view is View.ORIGINAL else cv2.flip(bgr, 1), cv2.COLOR_BGR2RGB)

    def _find_missing(self, key: str, indices: Array) -> Array:
        return np.setdiff1d(indices, self._tables[key]["image"] if key in self._tables else [])

    def _fill_table(self, key: str, indices: Array, preprocessing: str, view: View) -> None:
        """Completed chunks are saved periodically, and also after an error or Ctrl-C."""
        parallel_size = self.network.batch_size * THREAD_COUNT
        chunks = split_range(len(indices), parallel_size * max(1, _CHUNK_SIZE // parallel_size))
        progress = self.images.progress if len(chunks) > 1 else SILENT
        pending: list[Array] = []
        saved_at = time.monotonic()
        try:
            with progress.track_task(f"Running {self.model.label}", len(chunks)) as advance:
                for chunk in chunks:
                    pending.append(self._extract_rows(indices[chunk], preprocessing, view))
                    advance()
                    if time.monotonic() - saved_at > _SAVE_INTERVAL_SECONDS:
                        self._flush_rows(key, pending)
                        saved_at = time.monotonic()
        finally:
            self._flush_rows(key, pending)

    def _flush_rows(self, key: str, pending: list[Array]) -> None:
        if pending:
            table = np.concatenate([self._tables[key], *pending] if key in self._tables else pending)
            pending.clear()
            self._tables[key] = table = table[np.argsort(table["image"])]
            self.images.cache.put(key, table)

    def _extract_rows(self, indices: Array, preprocessing: str, view: View) -> Array:
        network, model_name, started_at = self.network, self.model.display_name, time.perf_counter()

        def read_batch(batch: slice) -> Array:
            return np.stack([self._read_image(index, view) for index in indices[batch]])

        def extract_batch(batch: slice) -> Array:
            cpu_started_at = time.thread_time()
            output = network.extract_features(read_batch(batch), preprocessing)
            cpu_seconds.append(time.thread_time() - cpu_started_at)
            return output

        batches = split_range(len(indices), network.batch_size)
        cpu_seconds: list[float] = []
        if network.is_multithreaded:  # CPU time excludes concurrent work, such as storing the dataset
            outputs = map_in_threads(extract_batch, batches)
        else:
            with ThreadPoolExecutor(THREAD_COUNT) as readers:
                outputs = [network.extract_features(rgb, preprocessing) for rgb in readers.map(read_batch, batches)]
        if len({output.shape[1] for output in outputs}) > 1:
            raise UserError(f"{model_name} returned rows of different lengths.", "Use one feature dimension.")
        features = np.concatenate(outputs)
        if not (is_finite := np.isfinite(features).all(axis=1)).all():
            raise NonFiniteFeaturesError(
                f"{model_name} returned NaN or infinity for {self.images.names[indices[is_finite.argmin()]]}.",
                "Check its weights; a float16 model may need float32.",
            )
        dtype = [("image", np.int32), ("milliseconds", np.float32), ("features", np.float32, features.shape[1:])]
        rows = np.empty(len(indices), dtype)
        rows["image"], rows["features"] = indices, features
        seconds = sum(cpu_seconds) / THREAD_COUNT or time.perf_counter() - started_at
        rows["milliseconds"] = 1e3 * seconds / len(indices)
        return rows
