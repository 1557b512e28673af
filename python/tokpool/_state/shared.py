"""The changeable side of a tokenizer: its common backend, and how a call knows that what it reads is current.

Calls never use that backend. They use a state: a `Snapshot` of it, a `CodeCheck` of the class, and the attributes.
Before each call, `rust/python/dispatch/state.rs` asks one question about each of the three:

- *The attributes.* Is the state retired? A write retires it first. A method that is put into `__dict__` behind
  tokpool's back shows in their number.
- *The class.* Do the check's bindings hold? CPython's versions of the class and of the modules answer that.
- *The backend.* Has `version` moved since the state was found to match it? It moves after a write, and when the
  backend or `__dict__` is handed out. The call then runs `compare`, and so does every later one until nothing outside
  tokpool holds the backend or a part of it.
"""

import collections
import functools
import logging
import threading
import weakref
from typing import Any

from tokpool import _native
from tokpool._state import sharing
from tokpool._state import snapshot as snapshots
from tokpool._state.added import Added, add_and_read
from tokpool._state.attributes import attributes_of
from tokpool._state.package import Tokenizer
from tokpool._state.reporter import REPORTED, Reporter
from tokpool._state.snapshot import EVERYTHING, Snapshot

logger = logging.getLogger("tokpool")


class _OwnEdit(threading.local):
    serial = 0


class SharedBackend:
    """One for each common backend. Shallow copies of a tokenizer have the same."""

    def __init__(self, backend: Tokenizer, snapshot: Snapshot) -> None:
        self.backend = backend
        self.version = _native.Version()
        self.counts = _native.Counts()
        if snapshot.borrows_model:
            snapshot.model.borrowers[id(self)] = self
        # Each has the backend in its `__dict__`.
        self.tokenizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        # The reasons for leaving the fast path that have been logged.
        self.warned: set[str] = set()
        # The private backends of `_isolation` that wait for a method.
        self.idle: list[Any] = []
        self._others: collections.deque[SharedBackend] = collections.deque(maxlen=4)
        self._to_read: tuple[Snapshot, Tokenizer] | None = None
        # The rest is written under the lock, each before the edit that it announces, so that the next
        # call finishes what an interrupt cut short.
        self.snapshot = snapshot
        # The private backends that someone has kept. Their edits count as this one's.
        self.kept: list[Any] = []
        # The tokens that were added since the snapshot, or None if they are not known.
        self._additions: dict[int, Added] | None = {}
        self._trained = False
        # The serial numbers of the last snapshots with new tokens, with an edit of unknown authorship, and with
        # an edit by this thread.
        self._last_addition, self._last_found_edit, self._last_own_edit = 0, 0, _OwnEdit()
        self.install_reporters(backend, None)

    def __del__(self) -> None:
        # This also runs at exit, when the module's own names are gone.
        namespace = self.backend.__dict__
        for name, value in namespace.copy().items():
            if getattr(value, "reports_to", None) == id(self):
                del namespace[name]

    @classmethod
    def of(cls, backend: Tokenizer) -> "SharedBackend":
        """For a private backend too."""
        found = (value.shared() for value in vars(backend).copy().values() if type(value) is Reporter)
        return next(found, None) or cls(backend, snapshots.read(backend))

    def other(self, backend: Tokenizer) -> "SharedBackend":
        """`of` a backend that a method assigns. It may do so in each call, so its engine is kept."""
        if (found := SharedBackend.of(backend)) is not self and found not in self._others.copy():
            self._others.append(found)
        return found

    def install_reporters(self, backend: Tokenizer, private: Any) -> None:
        for name in REPORTED:
            vars(backend).setdefault(name, Reporter(self, name, private))

    def hand_out(self) -> Tokenizer:
        """The common backend, for someone who may keep and edit it."""
        if self.snapshot.borrows_model:
            _native.locked(_native.write_lock(), self._own_model)
        backend = self.backend  # counted as held before the version moves
        self.version.advance()
        return backend

    def compare(self, snapshot: Snapshot, scope: int) -> tuple[bool, bool]:
        """Whether the snapshot is current for a call of this scope, and stays so until the version moves."""
        if self.snapshot is not snapshot or self._additions != {}:
            return False, False
        # One that has been let go is dropped by `read`.
        if any(private.is_edited() or not private.is_held() for private in self.kept):
            return False, False
        settled = not self._is_held()
        return snapshot.matches(self.backend, EVERYTHING if settled else scope), settled

    def read(self, has_written: bool = False) -> Snapshot:
        """The backend as it is now. The caller holds the lock, and says whether the news are its own doing."""
        old, still_held = self.snapshot, [private for private in self.kept if private.is_held()]
        for private in self.kept:
            private.pass_on(self)
        new = (
            snapshots.read(self.backend) if self._trained else snapshots.read_again(self.backend, old, self._additions)
        )
        if new is not old or self._additions != {}:
            new = new._replace(serial=old.serial + 1)
            if new.added is not old.added:
                self._last_addition = new.serial
            if has_written:
                self._last_own_edit.serial = new.serial
            elif new.model is not old.model or new.values() != old.values():
                self._last_found_edit = new.serial
        if new.model is not old.model:
            self.idle = []
        self.snapshot, self._additions, self._trained, self.kept = new, {}, False, still_held
        for private in still_held:
            private.follow(new)
        return new

    def is_edited_since(self, snapshot: Snapshot, *, by_anyone: bool) -> bool:
        """By this thread, or with `by_anyone`, in a way that leaves open which thread it was."""
        return snapshot.serial < self._last_own_edit.serial or (by_anyone and snapshot.serial < self._last_found_edit)

    def refresh(self) -> None:
        """Has the next snapshot take all of the backend again."""
        self._additions, self._trained = None, not self.snapshot.borrows_model
        self._last_own_edit.serial = self.snapshot.serial + 1
        self.version.advance()

    def look_at_the_model(self) -> None:
        """After a method that may have edited or kept it."""
        if not self.snapshot.has_model(self.backend) or self._is_model_held():
            self.version.advance()

    def keep(self, private: Any) -> None:
        """The caller holds the lock."""
        if private not in self.kept:
            self.kept = [*self.kept, private]
        private.follow(self.snapshot)
        self.version.advance()

    def add(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the backend's method for adding tokens. The caller holds the lock."""
        known, self._additions = self._additions, None
        # A write moves the version when it ends, so that other threads need not wait for it.
        if not any(map(_native.is_writing, _alive(self.tokenizers))):
            self.version.advance()
        snapshot, add = self.snapshot, getattr(Tokenizer, method)
        # Any addition makes the backend work out again what normalized tokens match.
        has_same_patterns = not snapshot.has_old_patterns and snapshot.has_part(self.backend, "normalizer")
        is_current = known == {} and has_same_patterns and snapshot.model.is_in(self.backend)
        has = snapshot.added if is_current else {}
        result, added = add_and_read(self.backend, has, lambda backend: add(backend, *args, **kwargs))
        self._additions = None if known is None else known | added
        # Another thread may have added the same tokens first.
        serial = self._last_addition if self._additions == {} else snapshot.serial + 1
        self._last_own_edit.serial = max(serial, self._last_own_edit.serial)
        return result

    def backend_to_read(self, snapshot: Snapshot) -> Tokenizer:
        """One for any number of threads, which promise not to edit it."""
        known = self._to_read
        if known is None or known[0] is not snapshot:
            known = self._to_read = snapshot, snapshot.build(snapshot.model.handle)
        return known[1]

    def warn_if_slow(self, snapshot: Snapshot, name: str) -> None:
        reason = snapshot.engine_fault or snapshot.engine.slow_reason
        if reason and reason not in self.warned:
            self.warned.add(reason)
            logger.warning("%s is not on tokpool's fast path, because %s. Its results are the same.", name, reason)
        if doubt := sharing.doubt():
            warn_once(doubt)

    def added_tokens_of(self, snapshot: Snapshot) -> Any:
        """`get_added_tokens_decoder` as it was at that snapshot."""
        tokens = self.backend.get_added_tokens_decoder()  # the quickest way to make them
        if self._additions == {} and self.snapshot.added is snapshot.added and len(tokens) == len(snapshot.added):
            return tokens
        return {id: token.token() for id, token in sorted(snapshot.added.items())}

    def _is_held(self) -> bool:
        tokenizers = _alive(self.tokenizers)
        # Each tokenizer and its state refer to its attributes, and each of those and this object to the backend.
        if any(sharing.has_other_references(functools.partial(attributes_of, each), 2) for each in tokenizers):
            return True
        if self.kept or sharing.has_other_references(lambda: self.backend, len(tokenizers) + 1):
            return True
        if not self.snapshot.borrows_model and self._is_model_held():
            return True
        return self.snapshot.has_outside_part(self.backend)

    def _is_model_held(self) -> bool:
        model = self.snapshot.model
        borrowers, handles = _alive(model.borrowers), sharing.handles("model", self.backend.model)
        own = 3  # the backend's, the snapshot's, and the one that is made here
        to_read = self._to_read is not None and self._to_read[0].model is model
        # A copy gets a model of its own before anyone can reach it, and never this one again.
        borrowed = sum(model.is_in(borrower.backend) for borrower in borrowers)
        return handles > own + to_read + borrowed

    def _own_model(self) -> None:
        if (snapshot := self.read()).borrows_model:
            self.backend.model = snapshot.own_model()
            self.idle, self.snapshot = [], snapshot.over_model_of(self.backend, snapshot.model_fault)


def _alive(table: "weakref.WeakValueDictionary[int, Any]") -> list[Any]:
    """`values()` would raise if another thread added one meanwhile."""
    return [value for reference in table.valuerefs() if (value := reference()) is not None]


@functools.cache
def warn_once(message: str) -> None:
    logger.warning("%s. Its results are the same.", message)
