"""Holds the code that each native method replaces against the record of what was compared with it.

That code is whatever transformers' own method reaches, so a new helper or keyword shows without being listed here.
`tools/qualify.py` writes the record.
"""

import functools
import importlib.resources
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from tokpool import _native
from tokpool._fingerprints.graph import IMMATERIAL, Found, Graph, Name

# Under "groups", the fingerprints that each name has had in a release that passed the group's tests. Under "releases",
# which groups each release passed, which only tests and people read.
RECORD: dict[str, Any] = json.loads(importlib.resources.files(__package__).joinpath("record.json").read_bytes())

_Checked = TypeVar("_Checked")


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
_LEFT_BY_BARE_CALLS = (
    *("tokenize", "convert_tokens_to_ids", "_text_to_ids", "build_inputs_with_special_tokens"),
    *("_eventual_warn_about_too_long_sequence", "encode_marked_chat", "truncate_sequences"),
)
# What the Python package replaces.
IN_PYTHON = {
    # Only its look at the ids, for where `_decode` is not known.
    "unbatching": Replacement("unbatching", ("decode",), ("_decode",)),
    "apply_chat_template": Replacement("chats", ("apply_chat_template",), (*_LEFT_BY_CHATS, "_mark_chat_inputs")),
    "get_chat_template": Replacement("chats", ("get_chat_template",)),
    "sanitizing": Replacement("chats", ("apply_chat_template", "__call__"), (*_LEFT_BY_CHATS, "convert_tokens_to_ids")),
    # Over tiktoken. transformers turns each id into its token, and then each token into its id.
    "round trip": Replacement("ranks", ("_encode_plus",), ("encode", "prepare_for_model", "encode_marked_chat")),
    # A call with one text and no options, beside the making of the ids.
    "bare call": Replacement("ranks", ("__call__",), _LEFT_BY_BARE_CALLS),
    # Kimi's loop over characters, which cuts long runs.
    "runs": Replacement("ranks", ("_split_whitespaces_or_nonwhitespaces",)),
    # Of transformers' `Trie`, and of mistral-common's `Tekkenizer` and tiktoken's `Encoding`.
    "split": Replacement("ranks", ("split",)),
    "encode": Replacement("ranks", ("encode",), ("num_special_tokens", "bos_id", "eos_id", "special_tokens_set")),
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

    def why_unknown(self, name: str) -> str | None:
        """For an entry of `IN_PYTHON`, on the same kind of tokenizer."""
        return why_unknown(name, self.cls, self.own)


def cached(make: Callable[..., _Checked]) -> Callable[..., _Checked]:
    """Keeps what `make` gives for the latest arguments, each while its `bindings` hold."""
    slot_of = functools.lru_cache(128)(lambda *arguments: [make(*arguments)])

    def get(*arguments: Any) -> _Checked:
        slot: list[Any] = slot_of(*arguments)
        if slot[0] is not None and not slot[0].bindings.hold():
            slot[0] = make(*arguments)
        found: _Checked = slot[0]
        return found

    return get


@cached
def check_of(name: str, cls: type, own: frozenset[str]) -> CodeCheck:
    """For one entry of `IN_PYTHON`. It is made when it is first needed, which in many programs is never."""
    replacement = IN_PYTHON[name]
    return CodeCheck({name: replacement}, Graph(cls, own, follows_class=replacement.group == "ranks"))


def why_unknown(name: str, cls: type, own: frozenset[str]) -> str | None:
    return check_of(name, cls, own).reasons.get(name)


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
