"""Turns a tokenizer's backend and class into the plan that calls follow. `shared.py` says when that is done again."""

import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any

from tokpool._fingerprints.check import NATIVE, CodeCheck, cached, walk, watched
from tokpool._fingerprints.graph import Graph, Name
from tokpool._native import Attribute, Plan
from tokpool._state.attributes import attributes_of, declare
from tokpool._state.package import Tokenizer
from tokpool._state.parts import PARTS
from tokpool._state.shared import SharedBackend, warn_once
from tokpool._state.snapshot import Snapshot

_ADDITIONS = ("add_tokens", "add_special_tokens", "_add_tokens")
ASSIGNMENTS = ("__setattr__", "__delattr__")
_BACKEND_METHODS = [
    name for name, value in vars(Tokenizer).items() if callable(value) and not name.startswith(("_", "from_"))
]


class ClassCheck(CodeCheck):
    """Of the native methods, with all else that native code needs to know about a tokenizer's class."""

    def __init__(self, cls: type, own: frozenset[str]) -> None:
        graph = Graph(cls, own)
        backend_methods = [next(graph.definitions(Name(Tokenizer, name)), None) for name in _BACKEND_METHODS]
        self.patches_backend = any(type(method) is not types.MethodDescriptorType for method in backend_methods)
        # Assigning one of these is more than one store. A state keeps a copy of the length.
        setters = set[str]().union(*map(_setters, cls.__mro__))
        self.written_whole = frozenset({*setters, "model_max_length"})
        self.written_by_users = frozenset(_written_by_users(graph, setters))
        super().__init__(NATIVE, graph)


def _written_by_users(graph: Graph, setters: set[str]) -> Iterator[str]:
    """The writes and the setters that may reach users' code. That may wait for other threads, so it gets no lock."""
    if own := {name for base in filter(is_users, graph.cls.__mro__) for name in vars(base)}:
        yield from (name for name in setters if not name.startswith("_") or name in own - {"__dict__"})
        for write in (*writes_of(graph.cls), *ASSIGNMENTS):
            reached = {name for name, found in walk(graph, [Name(None, write)], ()) if found.fingerprint != "data"}
            if any(Name(None, name) in reached for name in own):
                yield write


def writes_of(cls: type) -> set[str]:
    """The methods that add tokens, and those in which transformers assigns a part of the backend."""
    members = (member for base in cls.__mro__ if not is_users(base) for member in vars(base).copy().items())
    functions = ((name, member) for name, member in members if inspect.isfunction(member) and name != "__init__")
    return {*_ADDITIONS, *(name for name, function in functions if _assigns_part(function.__code__))}


def _assigns_part(code: types.CodeType) -> bool:
    steps = dis.get_instructions(code) if any(name in code.co_names for name in PARTS) else ()
    return any(step.opname == "STORE_ATTR" and step.argval in PARTS for step in steps)


def is_users(cls: type) -> bool:
    return cls is not object and cls.__module__.partition(".")[0] not in ("transformers", "tokpool")


def _setters(cls: type) -> set[str]:
    members = vars(cls).copy().items()
    return {name for name, value in members if hasattr(type(value), "__set__") and type(value) is not Attribute}


def shared_of(tokenizer: Any) -> SharedBackend | None:
    """None before the tokenizer has a backend."""
    shared: SharedBackend | None = object.__getattribute__(tokenizer, "_tokpool_shared")
    return shared


def attach(tokenizer: Any, shared: SharedBackend) -> None:
    """The caller holds the lock."""
    if earlier := shared_of(tokenizer):
        earlier.tokenizers.pop(id(tokenizer), None)
    object.__setattr__(tokenizer, "_tokpool_shared", shared)
    attributes_of(tokenizer)["_tokenizer"] = shared.backend
    shared.tokenizers[id(tokenizer)] = tokenizer
    # Whoever gave the backend may still hold it, and a count of references that is under way has missed this one.
    shared.version.advance()


def read_plan(tokenizer: Any, has_written: bool) -> Plan | None:
    attributes, shared = attributes_of(tokenizer), shared_of(tokenizer)
    if "_tokenizer" not in attributes:
        return None
    if shared is None or attributes["_tokenizer"] is not shared.backend:
        attach(tokenizer, shared := SharedBackend.of(attributes["_tokenizer"]))
    snapshot = shared.read(has_written)
    shared.warn_if_slow(snapshot, attributes.get("name_or_path") or type(tokenizer).__name__)
    declare(type(tokenizer), attributes)
    check = check_for(type(tokenizer), attributes)
    if any(code.installed for code in check.unknown.values()):
        warn_once("This release of transformers has code that tokpool does not know, so some calls are slower")
    return plan_of(shared, snapshot, check)


def check_for(cls: type, attributes: dict[str, Any]) -> ClassCheck:
    return _class_check(cls, watched(attributes))


_class_check = cached(ClassCheck)


def plan_of(shared: SharedBackend, snapshot: Snapshot, check: ClassCheck) -> Plan:
    is_patched = check.patches_backend or snapshot.patched_methods()
    if reason := "a method of its backend is patched" if is_patched else snapshot.engine_fault:
        return Plan(shared, snapshot, check, dict.fromkeys(NATIVE, reason))
    decoding = dict.fromkeys(
        ("decode", "batch_decode") if snapshot.decode_patch else (), "the tokenizer overrides decode"
    )
    return Plan(shared, snapshot, check, decoding | check.reasons)


def compare(tokenizer: Any, plan: Plan, scope: int) -> tuple[bool, bool]:
    """As `SharedBackend.compare`, for a tokenizer that may have been given another backend through `__dict__`."""
    matches, settled = plan.shared.compare(plan.snapshot, scope)
    return matches and attributes_of(tokenizer).get("_tokenizer") is plan.shared.backend, settled
