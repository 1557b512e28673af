"""The changeable side of a tokenizer: its real backend, and how edits to it are noticed.

Calls never use the real backend. They use a `Reading` of it, which is taken again after a write. Once the
backend has been handed out, each call compares it, until nothing outside tokpool holds it or a part of it.
"""

import logging
import sys
import weakref
from typing import Any

from tokenizers import Tokenizer

from tokpool import _backend, _native
from tokpool._backend import EVERYTHING, Added, Reading

logger = logging.getLogger("tokpool")

# What these change takes milliseconds to compare, so they report it themselves.
_ADDING = ("add_tokens", "add_special_tokens")
_TRAINING = ("train", "train_from_iterator")


class Shared:
    """One for each real backend. Shallow copies of a tokenizer have it in common."""

    def __init__(self, backend: Tokenizer, reading: Reading, *, borrowed: bool) -> None:
        self.backend = backend
        self._reporters = {name: _Reporter(self, name) for name in (*_ADDING, *_TRAINING)}
        self.changes = _native.Changes()
        # Whether the backend's model belongs to another tokenizer, and so must not be edited.
        self.borrowed = borrowed
        # Each has the backend in its `__dict__`.
        self.tokenizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # The rest is written under the lock, each before the edit that it announces, so that the next
        # call finishes what an interrupt cut short.
        self._reading = reading
        self._additions: dict[int, Added] | None = {}
        self._touched = self._trained = False
        # The reasons for leaving the fast path that have been logged.
        self.warned: set[str] = set()
        for name, reporter in self._reporters.items():
            vars(backend).setdefault(name, reporter)

    def __del__(self) -> None:
        # This also runs at exit, when the module's own names are gone.
        namespace = self.backend.__dict__
        for name, reporter in self._reporters.items():
            if namespace.get(name) is reporter:
                del namespace[name]

    @classmethod
    def of(cls, backend: Tokenizer) -> "Shared":
        """For a backend that came from outside, where someone may still hold it."""
        reporter = vars(backend).get(_ADDING[0])
        shared = reporter.shared() if isinstance(reporter, _Reporter) else None
        shared = shared or cls(backend, _backend.read(backend), borrowed=False)
        shared.changes.note_fetch()
        return shared

    def patches(self) -> dict[str, Any]:
        return patches_of(self.backend)

    def hand_out(self) -> Tokenizer:
        """The real backend, for someone who may keep and edit it."""
        if self.borrowed:
            _native.locked(_native.write_lock(), self._own_model)
        backend = self.backend  # counted as held before the fetch is noted
        self.changes.note_fetch()
        return backend

    def touch(self) -> Tokenizer:
        """The real backend, for the write in progress."""
        self._touched = True
        self.changes.advance()
        return self.backend

    def still_matches(self, reading: Reading, scope: int) -> bool:
        """Native code asks this before each call while the backend has been fetched."""
        seen = self.changes.fetches()
        if self._is_held(reading):
            return reading.matches(self.backend, scope, borrowed=self.borrowed)
        if not reading.matches(self.backend, EVERYTHING, borrowed=self.borrowed):
            return False
        # After an edit and its undoing, an outdated reading matches again, and says nothing of the current one.
        if not self._touched and self._reading is reading:
            self.changes.settle(seen)
        return True

    def read(self) -> Reading:
        """The backend as it is now. The caller holds the lock."""
        old, announced = self._reading, self._touched or self._trained or self._additions != {}
        if not announced and (
            not self.changes.fetches() or old.matches(self.backend, EVERYTHING, borrowed=self.borrowed)
        ):
            return old
        self.touch()
        self.borrowed = self.borrowed and old.model.is_in(self.backend)
        new = _backend.read(self.backend, None if self._trained else old, self._additions, borrowed=self.borrowed)
        if self._is_held(new):
            self.changes.note_fetch()
        self._reading, self._additions = new, {}
        self._touched = self._trained = False
        return new

    def refresh(self) -> None:
        """Have the next reading take all of the backend again."""
        self._additions, self._trained = None, not self.borrowed
        self.changes.advance()

    def warn_if_slow(self, reading: Reading, name: str) -> None:
        reason = reading.foreign or reading.engine.slow_reason
        if reason and reason not in self.warned:
            self.warned.add(reason)
            logger.warning("%s is not on tokpool's fast path, because %s. Its results are the same.", name, reason)

    def added_tokens_of(self, reading: Reading) -> Any:
        """`get_added_tokens_decoder` as it was at that reading."""
        tokens = self.backend.get_added_tokens_decoder()  # the quickest way to make them
        if self._additions == {} and self._reading.added is reading.added and len(tokens) == len(reading.added):
            return tokens
        return {id: token.token() for id, token in sorted(reading.added.items())}

    def _is_held(self, reading: Reading) -> bool:
        # Beside the tokenizers', there is this object's reference and the argument's.
        if sys.getrefcount(self.backend) > len(self.tokenizers) + 2:
            return True
        return reading.has_outside_handle(self.backend, borrowed=self.borrowed)

    def _add(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known, self._additions = self._additions, None
        self.changes.advance()
        result, added = _backend.add_and_read(self.backend, method, *args, **kwargs)
        self._additions = None if known is None else known | added
        return result

    def _own_model(self) -> None:
        reading = self.read()
        if self.borrowed and not reading.model_fault:
            self.touch().model = _backend.build_model(*reading.model_state())
            self._reading = reading.of_copy(self.backend)
        self.borrowed = False


class _Reporter:
    """Stands in a backend's `__dict__` for one of its methods, and tells the `Shared` of each use."""

    def __init__(self, shared: Shared, method: str) -> None:
        # A strong reference would make a cycle, which the collector cannot follow through a backend.
        self.shared, self.__name__ = weakref.ref(shared), method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (shared := self.shared()) is None:
            raise ReferenceError(f"the tokenizer is gone; fetch {self.__name__} from its backend again")
        if self.__name__ in _ADDING:
            return _native.locked(_native.write_lock(), shared._add, self.__name__, args, kwargs)
        try:
            return getattr(Tokenizer, self.__name__)(shared.backend, *args, **kwargs)
        finally:
            _native.locked(_native.write_lock(), shared.refresh)


def patches_of(backend: Tokenizer) -> dict[str, Any]:
    """What others have put on the backend instance."""
    return {name: value for name, value in vars(backend).copy().items() if not isinstance(value, _Reporter)}
