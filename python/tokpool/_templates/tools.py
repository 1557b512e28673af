"""Python functions as tools. transformers takes longer over each one's schema than tokpool over a whole chat."""

import typing
import weakref
from types import FunctionType, MethodType
from typing import Any

from transformers.utils import chat_template_utils as utils

_schemas: "weakref.WeakKeyDictionary[FunctionType, tuple[Any, Any]]" = weakref.WeakKeyDictionary()


def are_usual(tools: Any) -> bool:
    return type(tools) in (list, tuple) and all(type(tool) in (dict, FunctionType, MethodType) for tool in tools)


def schema(tool: Any) -> Any:
    """The caller must not change it."""
    if type(tool) is dict:
        return tool
    function = getattr(tool, "__func__", tool)
    # An attribute such as `__wrapped__` would have the signature come from elsewhere, as a missing docstring would.
    if type(function) is not FunctionType or vars(function) or function.__doc__ is None:
        return utils.get_json_schema(tool)
    sources = _sources(function, type(tool))
    known = _schemas.get(function)
    if known is None or known[0] != sources:
        known = _schemas[function] = sources, utils.get_json_schema(tool)
    return known[1]


def _sources(function: FunctionType, kind: type) -> tuple[Any, ...]:
    """All that a schema is made from, and by."""
    hints = function.__annotations__
    if not all(type(hint) is type for hint in hints.values()):
        # A name in a string may come to mean another type, and the order in a union is not part of its value.
        hints = {name: (hint, repr(hint)) for name, hint in typing.get_type_hints(function).items()}
    optional = len(function.__defaults__ or ()), list(function.__kwdefaults__ or ())
    return utils.get_json_schema, kind, function.__name__, function.__doc__, function.__code__, optional, dict(hints)
