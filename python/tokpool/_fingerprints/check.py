"""Holds the code that each native method replaces against the record of what was compared with it.

That code is whatever transformers' own method reaches, so a new helper or keyword shows without being listed here.
`tools/qualify.py` writes the record.
"""

import functools
import importlib.resources
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tokpool import _native
from tokpool._fingerprints.graph import IMMATERIAL, Found, Graph, Name

# Under "groups", the fingerprints that each name has had in a release that passed the group's tests. Under "releases",
# which groups each release passed, which only tests and people read.
RECORD: dict[str, Any] = json.loads(importlib.resources.files(__package__).joinpath("record.json").read_bytes())


class Replacement(NamedTuple):
    """What a native method replaces."""

    # The differential tests that vouch for it.
    group: str
    methods: tuple[str, ...]
    # What it leaves to transformers' code, by calling it or by declining the arguments that lead there.
    leaves: tuple[str, ...] = ()


def _replacement(method: str) -> Replacement:
    if method in ("encode", "__call__", "tokenize"):
        return Replacement("encoding", (method,), ("pad", "encode_marked_chat"))
    if method == "pad":
        return Replacement("padding", (method,))
    if method in ("decode", "batch_decode"):
        return Replacement("decoding", (method,))
    return Replacement("look-ups", (method,), ("all_special_ids",) if method == "convert_ids_to_tokens" else ())


NATIVE = {method: _replacement(method) for method in _native.native_methods()}
_LEFT_BY_CHATS = ("get_chat_template", "_compile_jinja_template", "get_json_schema", "convert_to_tensors")
# What the Python package replaces.
IN_PYTHON = {
    # Only its look at the ids, for where `_decode` is not known.
    "unbatching": Replacement("unbatching", ("decode",), ("_decode",)),
    "apply_chat_template": Replacement("chats", ("apply_chat_template",), (*_LEFT_BY_CHATS, "_mark_chat_inputs")),
    "sanitizing": Replacement("chats", ("apply_chat_template", "__call__"), (*_LEFT_BY_CHATS, "convert_tokens_to_ids")),
}


class UnknownCode(NamedTuple):
    reason: str
    # Whether the cause lies in the installed libraries, and not in the tokenizer's class or attributes.
    installed: bool


class CodeCheck:
    """Why each of these native methods may not run on such a tokenizer, until its `bindings` cease to hold."""

    def __init__(self, replacements: Mapping[str, Replacement], graph: Graph) -> None:
        self.cls, self.own = graph.cls, graph.own
        found = {
            method: first_unknown(each.group, graph, roots(each), each.leaves) for method, each in replacements.items()
        }
        self.unknown = {method: why for method, why in found.items() if why}
        self.reasons = {method: why.reason for method, why in self.unknown.items()}
        self.bindings = graph.bindings()
        self._in_python: CodeCheck | None = None

    def describes(self, cls: type, attributes: Iterable[str]) -> bool:
        return self.cls is cls and self.own == watched(attributes) and self.bindings.hold()

    def in_python(self) -> "CodeCheck":
        """It is taken when it is first needed, which in many programs is never."""
        code_check = self._in_python
        if code_check is None or not code_check.bindings.hold():
            code_check = self._in_python = CodeCheck(IN_PYTHON, Graph(self.cls, self.own))
        return code_check


def roots(replacement: Replacement) -> list[Name]:
    return [Name(None, method) for method in ("__getattribute__", *replacement.methods)]


def watched(attributes: Iterable[str]) -> frozenset[str]:
    """Those of a tokenizer's attributes that the recorded code reads."""
    return _watched().intersection(attributes)


@functools.cache
def _watched() -> frozenset[str]:
    names = (name.partition(".") for group in RECORD["groups"].values() for name in group)
    return frozenset(attribute for owner, _, attribute in names if owner == "tokenizer")


def walk(graph: Graph, waiting: list[Name], leaves: Iterable[str]) -> Iterator[tuple[Name, Found]]:
    """All that the names in `waiting` reach, the nearest first."""
    seen = set(waiting)
    for name in waiting:
        if graph[name].fingerprint != IMMATERIAL:
            yield name, graph[name]
        more = dict.fromkeys(each for each in graph[name].reaches if each not in seen and each.attribute not in leaves)
        seen.update(more)
        waiting += more


def first_unknown(group: str, graph: Graph, names: list[Name], leaves: Iterable[str] = ()) -> UnknownCode | None:
    known = RECORD["groups"].get(group, {})
    for name, found in walk(graph, list(names), leaves):
        if found.fingerprint in known.get(str(name), ()):
            continue
        if name.owner is None and graph.is_overridden(name):
            return UnknownCode(f"the tokenizer overrides {name.attribute}", False)
        shown = name.attribute if name.owner is None else name
        return UnknownCode(f"tokpool does not know this version of {shown}", True)
    return None
