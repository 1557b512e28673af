"""Tells what transformers' own code writes during a call from what users' code writes, and undoes the former."""

import itertools
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from tokpool import _native
from tokpool._isolation.attributes import PrivateAttributes
from tokpool._isolation.backend import PrivateBackend
from tokpool._state.parts import OPTIONS

# What a key holds if an interrupt came before that could be read.
_ANYTHING = object()


def users_frame(tokenizer: Any) -> FrameType | None:
    """Of the code on whose behalf this runs. None if that is one of transformers' calls, with nothing in between."""
    frame, calls = sys._getframe(2), type(tokenizer)._tokpool_calls
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("transformers.", "tokpool.")):
        code = frame.f_code
        # An override may apply the call's options by itself.
        sets_options = code.co_name == "set_truncation_and_padding" and _native.is_in_call(tokenizer)
        if sets_options or code.co_qualname in calls:
            return None
        frame = frame.f_back
    return frame


class CallWrites:
    def __init__(self, backends: Iterable[PrivateBackend] = ()) -> None:
        # What each key held before the call wrote it, and afterwards. The caller's options are no writes of this call.
        self._written: dict[tuple[Any, str], tuple[Any, Any]] = {}
        for place, key in itertools.product(backends, OPTIONS):
            self._written[place, key] = (place.get(key),) * 2

    def write(self, place: PrivateAttributes | PrivateBackend, key: str, change: Callable[[], Any]) -> None:
        original, expected = self._written.get((place, key)) or (place.initial(key),) * 2
        if place.get(key) != expected:
            # Users' code has written it too, so it ends as in transformers.
            self._written.pop((place, key), None)
            change()
            return
        self._written[place, key] = original, _ANYTHING
        try:
            change()
        finally:
            self._written[place, key] = original, place.get(key)

    def undo(self) -> None:
        for (place, key), (original, written) in self._written.items():
            if written is _ANYTHING or (written is not original and place.get(key) == written):
                place.put(key, original)
        self._written.clear()
