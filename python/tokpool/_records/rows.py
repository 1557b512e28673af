"""The rows of a column, as Python values."""

from collections.abc import Callable
from typing import Any

import numpy as np

# From a row's index to words for an error.
Namer = Callable[[int], str]


def without_nulls(value: Any) -> Any:
    """Arrow gives each struct of a column the fields of all, and a template can tell a null from no field."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list | np.ndarray) else value
