"""Added tokens and training take too long to compare, so the backend's methods for them report each use."""

import weakref
from typing import Any

from tokpool import _native
from tokpool._state.package import Tokenizer

ADDING = ("add_tokens", "add_special_tokens")
REPORTED = (*ADDING, "train", "train_from_iterator")


class Reporter:
    """In the `__dict__` of a `SharedBackend`'s backend or of a private one. Either way it runs on the former."""

    def __init__(self, shared: Any, method: str, private: Any) -> None:
        # Strong references would make cycles, which the collector cannot follow through a backend.
        self.shared, self._private = weakref.ref(shared), private and weakref.ref(private)
        self.__name__, self.reports_to = method, id(shared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (shared := self.shared()) is None:
            raise ReferenceError(f"the tokenizer is gone; fetch {self.__name__} from its backend again")
        lock, private, is_adding = _native.write_lock(), self._private and self._private(), self.__name__ in ADDING
        if private:
            # These two decide a new token's id and what it matches.
            _native.locked(lock, private.pass_on, shared, ("model", "normalizer") if is_adding else None)
        try:
            if is_adding:
                return _native.locked(lock, lambda: shared.add(self.__name__, *args, **kwargs))
            return getattr(Tokenizer, self.__name__)(shared.backend, *args, **kwargs)
        finally:
            if not is_adding:
                _native.locked(lock, shared.refresh)
            if private:
                snapshot = _native.locked(lock, shared.read, True)
                if shared.is_edited_since(private.followed, by_anyone=False):
                    private.follow(snapshot)
