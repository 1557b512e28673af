"""The changeable side of a tokenizer: its real backend, and the snapshot that calls use instead.

Calls never use the real backend. Writers and outsiders edit it, and their edits are then read into a
new snapshot. Writers take a lock; calls that overlap a write get the state from before it.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from tokpool import _snapshot
from tokpool._native import Epoch
from tokpool._snapshot import Snapshot

# One lock for all tokenizers, so that a fork can wait for every write in progress.
WRITING = threading.RLock()

# A thread that was handed the backend has finished editing it when it next calls the tokenizer.
# If it does not call, other threads keep comparing the backend for this many seconds.
EDIT_SECONDS = 0.25


class _Write(NamedTuple):
    thread: int
    snapshot: Snapshot
    # The `__dict__` being written, and a copy from before.
    live: dict[str, Any]
    before: dict[str, Any]


class Shared:
    """What shallow copies of a tokenizer have in common."""

    def __init__(self, backend: Tokenizer, snapshot: Snapshot, *, borrowed: bool) -> None:
        self.backend = backend
        self.snapshot = snapshot
        self.epoch = Epoch()
        # Whether the backend's model belongs to another tokenizer, and so must not be edited.
        self.borrowed = borrowed
        # (thread, time) of each hand-out that may still lead to an edit.
        self._loans: set[tuple[int, float]] = set()
        self._local = threading.local()
        self._write: _Write | None = None
        self._writes = 0

    @property
    def quiet(self) -> bool:
        """Whether the snapshot is known to be current."""
        return self._write is None and not self._loans

    def _is_writer(self) -> bool:
        write = self._write
        return write is not None and write.thread == threading.get_ident()

    def peek(self) -> Tokenizer:
        return self.lend() if self._is_writer() else self.backend

    def lend(self) -> Tokenizer:
        """The real backend, for someone who may edit it."""
        if self.borrowed and not self._is_writer():
            self._own_model()
        loan, last = (threading.get_ident(), time.monotonic()), getattr(self._local, "loan", None)
        self._local.loan = loan
        self._loans.add(loan)
        if last is not None and last != loan:
            self._loans.discard(last)
        self.epoch.advance()
        return self.backend

    def capture(self, live: dict[str, Any]) -> tuple[Snapshot, dict[str, Any]]:
        """A snapshot, and a private copy of a tokenizer's `__dict__` that goes with it."""
        while True:
            writes, write = self._writes, self._write
            if write is not None and write.thread != threading.get_ident():
                if getattr(self._local, "loan", None) not in self._loans:
                    return write.snapshot, _copied(write.before if write.live is live else live)
                with WRITING:  # this thread's own edit must show, and the earlier state may lack it
                    continue
            snapshot, attributes = self._settled(), _copied(live)
            if writes == self._writes:
                return snapshot, attributes

    @contextlib.contextmanager
    def writing(self, live: dict[str, Any]) -> Iterator[None]:
        """Makes the changes inside appear to other threads all at once."""
        with WRITING:
            if self._write is not None:
                yield
                return
            self._write = _Write(threading.get_ident(), self._settled(), live, _copied(live))
            self._writes += 1
            self.epoch.advance()
            try:
                yield
            finally:
                try:
                    self._settled()
                finally:
                    self._write = None
                    self.epoch.advance()

    def refresh(self) -> None:
        """Read all of the backend again. Call it while writing."""
        self.snapshot = self._read() if self.borrowed else _snapshot.read(self.backend)

    def _read(self) -> Snapshot:
        return _snapshot.read(self.backend, self.snapshot, trust_model=self.borrowed)

    def _settled(self) -> Snapshot:
        if self._loans:
            thread, expired = threading.get_ident(), time.monotonic() - EDIT_SECONDS
            over = [loan for loan in self._loans.copy() if loan[0] == thread or loan[1] < expired]
            if not _snapshot.is_current(self.backend, self.snapshot, trust_model=self.borrowed):
                with WRITING:
                    self.snapshot = self._read()
                    self.epoch.advance()
            self._loans.difference_update(over)
        return self.snapshot

    def _own_model(self) -> None:
        with WRITING:
            if self.borrowed and not self.snapshot.model_fault:
                self.backend.model = _snapshot.build_model(*self.snapshot.model_state())
                self.snapshot = self.snapshot.with_model(self.backend.model)
            self.borrowed = False


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Also copies the two containers that transformers changes in place."""
    copy = attributes.copy()
    for name in ("_special_tokens_map", "_extra_special_tokens"):
        if name in copy:
            copy[name] = copy[name].copy()
    return copy


if hasattr(os, "register_at_fork"):
    # Handlers run before a fork in reverse order, so WRITING is taken first, as everywhere.
    for _lock in (_snapshot.BUILDING, WRITING):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
