"""Finds a generated class by its name, for pickles of the class itself or of a subclass of it."""

import functools
import importlib
from typing import Any

from tokpool import _tokenizer


def __getattr__(key: str) -> Any:
    if ":" not in key:
        raise AttributeError(f"module {__name__!r} has no attribute {key!r}")
    if cls := _tokenizer.classes.get(key):
        return cls
    module, name = key.replace("/", ".").split(":")
    original: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    return _tokenizer.pooled_class(original)
