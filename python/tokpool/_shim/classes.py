"""What tokpool's two kinds of generated class have in common."""

import copy
import functools
import itertools
import operator
import pickle
from collections.abc import Mapping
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


def overrides(cls: type, *names: str) -> bool:
    """Whether it has any of these otherwise than `object` has."""
    return any(getattr(cls, name, None) is not getattr(object, name, None) for name in names)


def plain_with(cls: type, attributes: Mapping[str, Any]) -> Any:
    """An instance of a model's own class, for that class's own code to copy or to store."""
    plain: Any = object.__new__(cls)
    vars(plain).update(attributes)
    return plain


def forward(plain: Any, tokenizer: Any) -> None:
    """Makes a tokenizer that was taken over stand for the new one. A bound method or a closure may still hold it."""
    original: Any = type(plain)
    # Without a GIL, a replaced `__dict__` lingers, and its backend would seem to be in someone's hands.
    vars(plain).clear()
    vars(plain)["tokenizer"] = tokenizer
    object.__setattr__(plain, "__class__", _forwarding(original))


@functools.lru_cache(64)
def _forwarding(original: Any) -> Any:
    def target(self: Any) -> Any:
        return object.__getattribute__(self, "__dict__")["tokenizer"]

    def __getattribute__(self: Any, name: str) -> Any:
        # Copies and pickles must meet the tokenizer itself, which they may be in the middle of.
        if name == "__deepcopy__":
            return functools.partial(copy.deepcopy, target(self))
        if name == "__reduce_ex__":
            return lambda _: (operator.getitem, ([target(self)], 0))
        return getattr(target(self), name)

    namespace = {
        "__getattribute__": __getattribute__,
        "__setattr__": lambda self, name, value: setattr(target(self), name, value),
        "__delattr__": lambda self, name: delattr(target(self), name),
    }
    return type(original)(original.__name__, (original,), namespace)


def deep_copies(attributes: Mapping[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    """An attribute that cannot be copied, such as one with a lock or a module in it, is shared."""
    copies = {}
    for name, value in attributes.items():
        known = len(memo)
        try:
            copies[name] = memo.setdefault(id(value), value.copy()) if _is_flat(value) else copy.deepcopy(value, memo)
        except (TypeError, pickle.PicklingError):
            copies[name] = value
            # What was half built would pass for a copy.
            while len(memo) > known:
                memo.popitem()
    return copies


def _is_flat(value: Any) -> bool:
    """Whether it is a table such as a vocabulary, for which `deepcopy` takes as long as loading does."""
    if type(value) not in (dict, list):
        return False
    items = [*value, *value.values()] if type(value) is dict else value
    if set(map(type, items)) == {tuple}:
        items = itertools.chain.from_iterable(items)
    return set(map(type, items)) <= {str, bytes, int, float}
