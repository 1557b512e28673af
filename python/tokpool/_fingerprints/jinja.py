"""Holds what native rendering replaces against the record: Jinja2, and transformers' environment for it."""

import importlib
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from tokpool._fingerprints import check, source
from tokpool._fingerprints.graph import Graph, Name, unwrapped

GROUP = "rendering"
# What turns a parsed template into text. They are known as wholes, and the filters and tests one by one.
_MODULES = ("compiler", "idtracking", "nodes", "optimizer", "runtime", "sandbox")
# What programs patch to watch or to restrict rendering.
_METHODS = {
    ("environment", "Template"): ("render", "generate"),
    ("sandbox", "ImmutableSandboxedEnvironment"): (
        "call",
        "getattr",
        "getitem",
        "is_safe_attribute",
        "is_safe_callable",
    ),
    ("utils", "Namespace"): ("__init__", "__getattribute__", "__setitem__"),
}
_COMPILE = "_compile_jinja_template"


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"jinja2.{name}")


def compiler() -> Name:
    return Name(importlib.import_module("transformers.utils.chat_template_utils"), _COMPILE)


def core(graph: Graph) -> Iterator[tuple[str, Iterator[str]]]:
    """The name of each part of Jinja2 that every template runs on, with fingerprints of which one must be known."""
    for module in _MODULES:
        yield f"jinja2.{module}", source.of_module(vars(_module(module)))
    for (module, cls), methods in _METHODS.items():
        for method in methods:
            name = Name(getattr(_module(module), cls), method)
            yield f"jinja2.{name}", iter([graph[name].fingerprint])


def why_not_native(graph: Graph) -> str | None:
    """Why no template may be rendered natively."""
    known = check.RECORD["groups"].get(GROUP, {})
    try:
        if found := check.first_unknown(GROUP, graph, [compiler()]):
            return found.reason
        for name, fingerprints in core(graph):
            if not any(fingerprint in known.get(name, ()) for fingerprint in fingerprints):
                return f"tokpool does not know this version of {name}"
    except (ImportError, AttributeError) as error:
        return f"tokpool does not know this version of Jinja2 or transformers ({error})"
    return None


def entry(graph: Graph, kind: str, key: str, value: Any) -> Iterator[tuple[str, str]]:
    """The names and fingerprints of a filter, a test or a global of an environment, and of all that it reaches."""
    found = graph.describe(value)
    # Jinja2's decorators say in an attribute what else a function is passed.
    passed = getattr(value, "jinja_pass_arg", "") if type(unwrapped(value)) is FunctionType else ""
    yield f"{kind}[{key}]", f"{found.fingerprint} {passed}".strip()
    for name, reached in check.walk(graph, list(found.reaches), ()):
        yield str(name), reached.fingerprint


def knows_entry(graph: Graph, kind: str, key: str, value: Any) -> bool:
    known = check.RECORD["groups"].get(GROUP, {})
    return all(fingerprint in known.get(name, ()) for name, fingerprint in entry(graph, kind, key, value))
