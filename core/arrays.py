"""The array type alias. Each function's docstring states its shapes and units."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
