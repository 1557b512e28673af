"""The type of a decode stream, and the streams that are written in Python."""

import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, SupportsIndex

from tokpool import _native

# Ids kept as context. The window is cut back to this when it has doubled.
_CONTEXT = 16
# The most ids that an unfinished character can take.
_UNFINISHED = 3


class Stream(Protocol):
    """Turns ids into text as they arrive."""

    @property
    def stopped(self) -> str | None: ...
    def step(self, id_or_ids: SupportsIndex | Iterable[SupportsIndex]) -> str: ...
    def finish(self) -> str: ...


class WindowStream:
    """Decodes the last few ids with the tokenizer's own `decode`, and returns what is new.

    It is for classes with a `decode` of their own, and decoders that look at neighbouring tokens.
    """

    stopped = None

    def __init__(self, tokenizer: Any, prompt_ids: Sequence[int], skip_special_tokens: bool) -> None:
        self._lock = threading.RLock()
        self._tokenizer, self._skip = tokenizer, skip_special_tokens
        self._skipped = set(tokenizer.all_special_ids) if skip_special_tokens else set()
        self._window: list[int] = []
        self._text, self._sent, self._unsure = "", 0, 0
        ids = _native.checked_ids(prompt_ids, "prompt_ids")
        context = [id for id, before in zip(ids, [-1, *ids], strict=False) if not {id, before} <= self._skipped]
        for id in context[-4 * _CONTEXT :]:
            self._push(id)
        # Replacement characters at the prompt's end. They go out only if later ids complete them.
        self._unsure = len(self._text) - self._sent

    def step(self, id_or_ids: Any) -> str:
        """Takes one id or several, and returns the text that they complete, which may be ""."""
        try:
            ids = [operator.index(id_or_ids)]
        except TypeError:
            ids = id_or_ids
        return _native.locked(self._lock, "".join, map(self._push, _native.checked_ids(ids, "id_or_ids")))

    def finish(self) -> str:
        """Returns what is still held back."""
        return _native.locked(self._lock, lambda: self._take(len(self._text)))

    def _push(self, id: int) -> str:
        # A run of skipped tokens must not push the context out.
        if not (self._window and {id, self._window[-1]} <= self._skipped):
            self._window.append(id)
        self._text = self._decode(self._window)
        new = self._take(max(len(self._text.rstrip("\ufffd")), len(self._text) - _UNFINISHED))
        if len(self._window) >= 2 * _CONTEXT:
            self._shorten()
        return new

    def _take(self, end: int) -> str:
        new, self._sent = self._text[self._sent : end], max(self._sent, end)
        unchanged = min(self._unsure, len(new) - len(new.lstrip("\ufffd")))
        self._unsure = self._unsure - unchanged if unchanged == len(new) else 0
        return new[unchanged:]

    def _shorten(self) -> None:
        # Prefer a start that is not inside a character.
        for keep in range(_CONTEXT, _CONTEXT + _UNFINISHED + 1):
            text = self._decode(self._window[-keep:])
            if not text.startswith("\ufffd"):
                break
        self._sent = max(0, self._sent - len(self._text) + len(text))
        self._window, self._text = self._window[-keep:], text

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=self._skip, clean_up_tokenization_spaces=False))


class StoppingStream:
    """Another stream's text, up to the first stop string."""

    def __init__(self, stream: Any, stops: Sequence[str]) -> None:
        self._stream, self._stops, self._lock = stream, stops, threading.RLock()
        self._first_chars = {stop[0] for stop in stops}
        self._held = ""
        self.stopped: str | None = None

    def step(self, id_or_ids: Any) -> str:
        """Takes one id or several, and returns the text that they complete and that can start no stop string."""
        return _native.locked(self._lock, self._advance, lambda: self._stream.step(id_or_ids), False)

    def finish(self) -> str:
        """Returns what is still held back."""
        return _native.locked(self._lock, self._advance, self._stream.finish, True)

    def _advance(self, more: Callable[[], str], last: bool) -> str:
        if self.stopped is not None:
            return ""
        text = self._held + more()
        self._held = ""
        if self._first_chars.isdisjoint(text):
            return text
        # The one that ends first, so that the result does not depend on how tokens divide the text.
        if found := [(start + len(stop), start, stop) for stop in self._stops if (start := text.find(stop)) >= 0]:
            _, start, self.stopped = min(found)
            return text[:start]
        for start, char in enumerate("" if last else text):
            if char in self._first_chars and any(stop.startswith(text[start:]) for stop in self._stops):
                self._held = text[start:]
                return text[:start]
        return text
