"""A tokenizer's attributes, as all threads see them."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from transformers import PreTrainedTokenizerFast

from tokpool._native import Attribute

# The descriptor of an instance's `__dict__`. Others get that through `Pooled`, which hands out the backend.
DICT = next(vars(base)["__dict__"] for base in PreTrainedTokenizerFast.__mro__ if "__dict__" in vars(base))
attributes_of: Callable[[Any], dict[str, Any]] = DICT.__get__


def declare(cls: type, names: Iterable[str]) -> None:
    """Gives the generated class an `Attribute` for each name, but for those of its wrappers and of properties."""
    generated = next(base for base in cls.__mro__ if "_tokpool_dispatchers" in vars(base))
    for name in list(itertools.filterfalse(vars(generated).__contains__, list(names))):
        is_left_alone = name == "_tokenizer" or name.startswith("__")
        if not is_left_alone and not hasattr(inspect.getattr_static(cls, name, None), "__set__"):
            setattr(generated, name, Attribute(name))
