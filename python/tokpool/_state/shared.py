"""The changeable side of a tokenizer: its real backend, and how a call knows that what it reads is current.

Calls never use the real backend. They use a state: a `Snapshot` of it, a `CodeCheck` of the class, and the attributes.
Before each call, `rust/python/dispatch/state.rs` asks one question about each of the three:

- *The attributes.* Is the state retired? A write retires it first. A method that is put into `__dict__` behind
  tokpool's back shows in their number.
- *The class.* Do the survey's bindings hold? CPython's version tag of the class answers that.
- *The backend.* Has `SharedBackend.version` moved since the state was found to match it? It moves after a write, and when the
  backend or `__dict__` is handed out. The call then runs `SharedBackend.compare`, and so does every later one until nothing
  outside tokpool holds the backend or a part of it. Added tokens and training take too long to compare, so the
  backend's methods for them report each use.
"""

import functools
import logging
import weakref
from collections.abc import Callable
from typing import Any

from transformers import PreTrainedTokenizerFast

from tokpool import _native
from tokpool._state import sharing
from tokpool._state import snapshot as snapshots
from tokpool._state.added import Added, add_and_read
from tokpool._state.package import Tokenizer
from tokpool._state.parts import build_model
from tokpool._state.snapshot import EVERYTHING, Snapshot
from tokpool._state.twin import Reporter, Twin

logger = logging.getLogger("tokpool")

# The descriptor of an instance's `__dict__`. Others get that through `Pooled`, which hands out the backend.
DICT = next(vars(base)["__dict__"] for base in PreTrainedTokenizerFast.__mro__ if "__dict__" in vars(base))
attributes_of: Callable[[Any], dict[str, Any]] = DICT.__get__

_ADDING = ("add_tokens", "add_special_tokens")
_REPORTED = (*_ADDING, "train", "train_from_iterator")
# Twins that wait for the next method that wants one. More are made as needed.
_MOST_IDLE = 32


class SharedBackend:
    """One for each real backend. Shallow copies of a tokenizer have it in common."""

    def __init__(self, backend: Tokenizer, snapshot: Snapshot, *, borrowed: bool) -> None:
        self.backend = backend
        self.version = _native.Version()
        self.counts = _native.Counts()
        # Whether the backend's model belongs to another tokenizer, and so must not be edited.
        self.borrowed = borrowed
        if borrowed:
            snapshot.model.borrowers[id(self)] = self
        # Each has the backend in its `__dict__`.
        self.tokenizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # The reasons for leaving the fast path that have been logged.
        self.warned: set[str] = set()
        self._idle: list[Twin] = []
        self._to_read: tuple[Snapshot, Tokenizer] | None = None
        # The rest is written under the lock, each before the edit that it announces, so that the next
        # call finishes what an interrupt cut short.
        self._snapshot = snapshot
        # The tokens that were added since the reading, or None if they are not known.
        self._additions: dict[int, Added] | None = {}
        self._trained = False
        # Twins that someone has kept. Their edits count as the backend's.
        self._kept: list[Twin] = []
        for name in _REPORTED:
            vars(backend).setdefault(name, _Reporter(self, name))

    def __del__(self) -> None:
        # This also runs at exit, when the module's own names are gone.
        namespace = self.backend.__dict__
        for name, value in namespace.copy().items():
            if getattr(value, "reports_to", None) == id(self):
                del namespace[name]

    @classmethod
    def of(cls, backend: Tokenizer) -> "SharedBackend":
        reporter = vars(backend).get(_ADDING[0])
        shared = reporter.shared() if isinstance(reporter, _Reporter) else None
        return shared or cls(backend, snapshots.read(backend), borrowed=False)

    def hand_out(self) -> Tokenizer:
        """The real backend, for someone who may keep and edit it."""
        if self.borrowed:
            _native.locked(_native.write_lock(), self._own_model)
        backend = self.backend  # counted as held before the version moves
        self.version.advance()
        return backend

    def compare(self, snapshot: Snapshot, scope: int) -> tuple[bool, bool]:
        """Whether the reading is current for a call of this scope, and whether it stays so until the version moves."""
        settled = not self._is_held()
        if self._snapshot is not snapshot or self._additions != {} or any(twin.is_edited() for twin in self._kept):
            return False, False
        return snapshot.matches(self.backend, EVERYTHING if settled else scope, borrowed=self.borrowed), settled

    def read(self) -> Snapshot:
        """The backend as it is now. The caller holds the lock."""
        kept = self._kept
        unheld = [twin for twin in kept if not twin.is_held()]
        for twin in kept:
            twin.pass_on(self.backend)
        if self._trained:
            new = snapshots.read(self.backend)
        else:
            new = snapshots.read_again(self.backend, self._snapshot, self._additions, borrowed=self.borrowed)
        self.borrowed = self.borrowed and new.model.address == self._snapshot.model.address
        self._snapshot, self._additions, self._trained = new, {}, False
        self._kept = [twin for twin in kept if twin not in unheld]
        for twin in self._kept:
            twin.follow(self.backend, new)
        return new

    def refresh(self) -> None:
        """Have the next reading take all of the backend again."""
        self._additions, self._trained = None, not self.borrowed
        self.version.advance()

    def lend(self) -> Twin:
        """A twin for one thread, which must then make it follow a reading."""
        try:
            return self._idle.pop()
        except IndexError:
            twin = Twin()
        for name in _REPORTED:
            vars(twin.backend)[name] = _Reporter(self, name, twin)
        return twin

    def take_back(self, twin: Twin) -> None:
        if twin.is_held():
            _native.locked(_native.write_lock(), lambda: self._kept.append(twin))
        elif len(self._idle) < _MOST_IDLE:
            twin.rest()
            self._idle.append(twin)
        # Its model is the backend's, and may have been edited or kept.
        self.version.advance()

    def backend_to_read(self, snapshot: Snapshot) -> Tokenizer:
        """A twin for any number of threads, which promise not to edit it."""
        known = self._to_read
        if known is None or known[0] is not snapshot:
            twin = Twin()
            twin.follow(self.backend, snapshot)
            known = self._to_read = snapshot, twin.backend
        return known[1]

    def warn_if_slow(self, snapshot: Snapshot, name: str) -> None:
        reason = snapshot.engine_fault or snapshot.engine.slow_reason
        if reason and reason not in self.warned:
            self.warned.add(reason)
            logger.warning("%s is not on tokpool's fast path, because %s. Its results are the same.", name, reason)
        if doubt := sharing.doubt():
            warn_once(doubt)

    def added_tokens_of(self, snapshot: Snapshot) -> Any:
        """`get_added_tokens_decoder` as it was at that reading."""
        tokens = self.backend.get_added_tokens_decoder()  # the quickest way to make them
        if self._additions == {} and self._snapshot.added is snapshot.added and len(tokens) == len(snapshot.added):
            return tokens
        return {id: token.token() for id, token in sorted(snapshot.added.items())}

    def _is_held(self) -> bool:
        tokenizers = _alive(self.tokenizers)
        # Each tokenizer and its state refer to its attributes, and each of those and this object to the backend.
        if any(sharing.has_other_references(functools.partial(attributes_of, each), 2) for each in tokenizers):
            return True
        if sharing.has_other_references(lambda: self.backend, len(tokenizers) + 1):
            return True
        if not self.borrowed and self._is_model_held():
            return True
        return self._snapshot.has_outside_part(self.backend) or any(twin.is_held() for twin in self._kept)

    def _is_model_held(self) -> bool:
        model = self._snapshot.model
        borrowers, handles = _alive(model.borrowers), sharing.handles("model", self.backend.model)
        # The backend, the reading, the handle that is made here, and the twins.
        own = 3 + len(self._kept) + bool(self._to_read and self._to_read[0].model is model)
        # A copy gets a model of its own before anyone can reach it, and never this one again.
        return handles > own + sum(model.is_in(borrower.backend) for borrower in borrowers)

    def _add(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known, self._additions = self._additions, None
        # A write moves the version when it ends, so that other threads need not wait for it.
        if not any(map(_native.is_writing, _alive(self.tokenizers))):
            self.version.advance()
        snapshot, add = self._snapshot, getattr(Tokenizer, method)
        # Any addition makes the backend work out again what normalized tokens match.
        is_current = known == {} and not snapshot.has_old_patterns and snapshot.has_part(self.backend, "normalizer")
        is_current = is_current and snapshot.model.is_in(self.backend)
        has = snapshot.added if is_current else {}
        result, added = add_and_read(self.backend, has, lambda backend: add(backend, *args, **kwargs))
        self._additions = None if known is None else known | added
        return result

    def _own_model(self) -> None:
        snapshot = self.read()
        if self.borrowed and not snapshot.model_fault:
            self.backend.model = build_model(*snapshot.model_state())
            self._snapshot = snapshot.of_copy(self.backend)
        self.borrowed = False


class _Reporter(Reporter):
    """Runs one of the methods of a backend or of its twin on the backend, and tells the `SharedBackend`."""

    def __init__(self, shared: SharedBackend, method: str, twin: Twin | None = None) -> None:
        # Strong references would make cycles, which the collector cannot follow through a backend.
        self.shared, self._twin = weakref.ref(shared), twin and weakref.ref(twin)
        self.__name__, self.reports_to = method, id(shared)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (shared := self.shared()) is None:
            raise ReferenceError(f"the tokenizer is gone; fetch {self.__name__} from its backend again")
        lock, twin = _native.write_lock(), self._twin and self._twin()
        if twin:
            _native.locked(lock, twin.pass_on, shared.backend)
        try:
            if self.__name__ in _ADDING:
                return _native.locked(lock, shared._add, self.__name__, args, kwargs)
            return getattr(Tokenizer, self.__name__)(shared.backend, *args, **kwargs)
        finally:
            if self.__name__ not in _ADDING:
                _native.locked(lock, shared.refresh)
            if twin:
                twin.follow(shared.backend, _native.locked(lock, shared.read))


def _alive(table: "weakref.WeakValueDictionary[int, Any]") -> list[Any]:
    """`values()` would raise if another thread added one meanwhile."""
    return [value for reference in table.valuerefs() if (value := reference()) is not None]


@functools.cache
def warn_once(message: str) -> None:
    logger.warning("%s. Its results are the same.", message)
