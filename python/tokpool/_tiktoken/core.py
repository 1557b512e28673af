"""The engine inside a `tiktoken.Encoding`, which is exact for any class that holds one."""

import json
import sys
from types import FunctionType, ModuleType
from typing import Any

from tokpool import _native
from tokpool._errors import reraise
from tokpool._tiktoken import pattern

# Letters, marks and digits from each of Unicode's latest versions, which the two must class alike.
_PROBE = " ".join(
    f"a{char}A {char}{char}1234" for char in "\U00011f04\U0002ebf0\u1c89\U00010d40\u088f\U000323b0\u1acf'"
)
# From the tokenizer to the `Encoding` of Mistral's is four steps.
_DEEPEST = 6


class Core:
    """Takes the place of an `Encoding`'s `_core_bpe`, to which it leaves decoding and all that is unusual."""

    def __init__(self, encoding: Any) -> None:
        self.own, self.counts = encoding._core_bpe, _native.Counts()
        self._specials = set(encoding._special_tokens)
        self._any_special = _native.Controls(list(self._specials))
        # Where one special token holds another, tiktoken may take either.
        joined = "\0".join(self._specials)
        self._ambiguous = _native.Controls([token for token in self._specials if joined.count(token) > 1])
        split = {"type": "Split", "pattern": {"Regex": pattern.translated(encoding._pat_str)}}
        as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        steps = {"type": "Sequence", "pretokenizers": [split | {"behavior": "Removed", "invert": True}, as_bytes]}
        specials = list(encoding._special_tokens.items())
        self.engine = _native.engine_of_ranks(encoding._mergeable_ranks, json.dumps(steps).encode(), specials)
        if reason := self.engine.slow_reason:
            raise ValueError(reason)
        try:
            expected = self.own.encode_ordinary(_PROBE)
        except BaseException as error:
            reraise(error)  # tiktoken panics where its pattern matches nothing
        if _native.encode_ranked(self.engine, _native.Counts(), _PROBE, False, 0) != expected:
            raise ValueError("this release of tiktoken has another version of Unicode")

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["own"], name)

    def encode_ordinary(self, text: Any) -> Any:
        ids = self.ids(text, False)
        return self.own.encode_ordinary(text) if ids is None else ids

    def encode(self, text: Any, allowed_special: Any) -> Any:
        ids = None
        if type(allowed_special) in (set, frozenset):
            if not allowed_special or self._any_special.are_absent(text):
                ids = self.ids(text, False)
            elif allowed_special == self._specials and self._ambiguous.are_absent(text):
                ids = self.ids(text, True)
        return self.own.encode(text, allowed_special) if ids is None else ids

    def ids(self, text: Any, with_specials: bool, shift: int = 0) -> list[int] | None:
        """None for what is no valid text, which tiktoken repairs or refuses."""
        try:
            return _native.encode_ranked(self.engine, self.counts, text, with_specials, shift)
        except TypeError:
            return None


def install(encoding: Any) -> str:
    """Returns why tiktoken keeps the work, or ""."""
    try:
        if not isinstance(encoding._core_bpe, Core):
            encoding._core_bpe = Core(encoding)
    except AttributeError as error:
        return f"tokpool does not know this release of tiktoken ({error})"
    except ValueError as error:
        return str(error)
    return ""


def paths(holder: Any, earlier: tuple[Any, ...] = ()) -> list[tuple[Any, ...]]:
    """The objects from `holder` to each `Encoding` that it holds, however indirectly."""
    # Whoever has one has imported tiktoken.
    kind = getattr(sys.modules.get("tiktoken"), "Encoding", None)
    if kind is None or isinstance(holder, type | ModuleType | FunctionType) or any(holder is each for each in earlier):
        return []
    if isinstance(holder, kind):
        return [(*earlier, holder)]
    inside = getattr(holder, "__dict__", {}) if len(earlier) < _DEEPEST else {}
    return [path for value in list(inside.values()) for path in paths(value, (*earlier, holder))]
