"""The interface of a cache for arrays that are slow to compute."""

from core.arrays import Array


class ArrayCache:
    """One dataset's arrays by name. This implementation holds them in memory."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}

    def get(self, name: str) -> Array | None:
        return self._arrays.get(name)

    def put(self, name: str, values: Array) -> None:
        self._arrays[name] = values
