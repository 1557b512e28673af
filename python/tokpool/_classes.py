"""What tokpool's two kinds of generated class have in common."""

import copy
import pickle
from types import MethodType
from typing import Any


class OnInstances:
    """A method that instances have, while their class shows the inherited one."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is None:
            return getattr(super(self._owner, cls), self._name)
        return MethodType(self._function, instance)


def is_pooled(tokenizer: object) -> bool:
    """Whether it is tokpool's, and not of the kind that runs on tiktoken."""
    return hasattr(type(tokenizer), "_tokpool_dispatchers")


def deep_or_same(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return copy.deepcopy(value, memo)
    except (TypeError, pickle.PicklingError):  # a lock or a module, which both tokenizers can use
        return value
