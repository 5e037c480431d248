import numpy as np
import pytest

from core.ambiguity.config import AmbiguityConfig
from core.errors import Option, UserError


@pytest.mark.parametrize(
    ("name", "value"),
    [("top_m", 0), ("top_m", 101), ("stripes", 33), ("low", 0.405), ("low", 0.9), ("high", np.nan), ("measure", "x")],
)
def test_invalid_argument_raises_an_error_that_names_it(name, value):
    with pytest.raises(UserError, match=f"{Option(name).flag} .*{value}"):
        AmbiguityConfig.create(**{name: value})
