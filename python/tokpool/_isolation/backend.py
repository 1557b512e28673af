"""A real backend that one method can use and edit without others noticing. Only the model is shared."""

from collections.abc import Callable, Collection
from typing import Any

from tokpool import _native
from tokpool._state import parts, sharing
from tokpool._state.added import add_with_ids
from tokpool._state.package import Tokenizer, models
from tokpool._state.shared import SharedBackend
from tokpool._state.snapshot import EVERYTHING, Model, Snapshot, read_edits

_NO_MODEL = models.WordLevel({}, "")
# The most that wait for the next method. More are made as needed.
_MOST_IDLE = 32


class PrivateBackend:
    def __init__(self, shared: SharedBackend) -> None:
        self.backend = Tokenizer(_NO_MODEL)
        shared.install_reporters(self.backend, self)
        # The method that has it, or had it last.
        self.method = ""
        # Whether code may have edited its parts, and whether that was code which may also keep it.
        self.may_be_edited = self.is_exposed = False
        self.followed: Snapshot
        # What it holds without the edits that it has yet to pass on.
        self._initial: dict[str, Any] = {}
        self._initial_model: Model
        # Of the parts that it was given, to tell an edit in place from an assignment.
        self._addresses: dict[str, list[int | None]] = {}
        # What it held when it was last read. While `follow` is at work this is None, and `_edits` has its edits.
        self._latest: Snapshot | None = None
        self._edits: dict[str, Any] = {}

    def get(self, key: str) -> Any:
        return parts.get(self.backend, key)

    def initial(self, key: str) -> Any:
        return self._initial.get(key)

    def put(self, key: str, value: Any) -> None:
        parts.put(self.backend, key, value)

    def read(self) -> Snapshot:
        """With its own edits."""
        latest = self._read_all_but_the_model()
        return latest if not self.is_exposed or latest.has_model(self.backend) else latest.over_model_of(self.backend)

    def changes(self) -> dict[str, Any]:
        if self._latest is None or not self.may_be_edited:
            return self._edits
        changes = parts.difference(self._initial, self._read_all_but_the_model().values())
        return changes if self._initial_model.is_in(self.backend) else changes | {"model": self.backend.model}

    def has_news(self) -> bool:
        return bool(self.changes() or self._unreported_tokens())

    def follow(self, snapshot: Snapshot) -> None:
        """Becomes as the snapshot is, but for its own edits. The next call finishes what an interrupt cuts short."""
        if self._latest is not None and self.followed is snapshot:
            return
        self._edits = edits = self.changes()
        latest, self._latest = self._latest, None
        has = latest.values() if latest else parts.read_options(self.backend)
        for key, value in parts.difference(has, {"model": snapshot.model.handle, **snapshot.values(), **edits}).items():
            self.put(key, value)
            if key in parts.PARTS and key not in edits:
                self._addresses[key] = self._addresses_of(key)
        if latest is None or latest.added is not snapshot.added:
            known = latest.added if latest else {}
            add_with_ids(self.backend, [token for id, token in snapshot.added.items() if known.get(id) != token])
        self.followed, self._initial, self._initial_model = snapshot, snapshot.values(), snapshot.model
        self._latest, self._edits = snapshot.of_copy(self.backend, edits), {}

    def pass_on(self, shared: SharedBackend, only: Collection[str] | None = None, with_objects: bool = False) -> None:
        """Makes its edits in the common backend too, and leaves the rest of that as it is. The lock is held."""
        changes = {key: value for key, value in self.changes().items() if only is None or key in only}
        for key, value in changes.items():
            if with_objects and key in parts.PARTS:
                self._hand_over_part(shared.backend, key)
            else:
                parts.put(shared.backend, key, value)
        if tokens := self._unreported_tokens():
            shared.add("add_tokens", tokens)
        if changes:
            shared.version.advance()
            self._initial_model = Model(self.backend) if changes.pop("model", None) else self._initial_model
            self._initial = self._initial | changes

    def is_edited(self) -> bool:
        """Any thread may ask this of one that is kept."""
        latest = self._latest
        return latest is None or not latest.matches(self.backend, EVERYTHING)

    def is_held(self) -> bool:
        return sharing.has_other_references(lambda: self.backend, 1) or self.followed.has_outside_part(self.backend)

    def hand_over_assigned_parts(self, shared: SharedBackend) -> None:
        """Those that are no change, since they equal the common ones. The lock is held."""
        for name in parts.PARTS:
            is_assigned = self._addresses.get(name) != self._addresses_of(name)
            if is_assigned and self.get(name) == parts.get(shared.backend, name):
                self._hand_over_part(shared.backend, name)
                shared.version.advance()

    def _hand_over_part(self, common: Tokenizer, name: str) -> None:
        """So that whoever holds the part that was edited, or the one that was assigned, still holds the tokenizer's."""
        part, is_edited_in_place = getattr(self.backend, name), self._addresses.get(name) == self._addresses_of(name)
        if not (is_edited_in_place and parts.edit_like(getattr(common, name), part)):
            setattr(common, name, part)
            self.put(name, parts.read_part(part))
            self._addresses[name] = self._addresses_of(name)

    def _addresses_of(self, name: str) -> list[int | None]:
        return [sharing.address(name, step) for step in sharing.steps(getattr(self.backend, name))]

    def _unreported_tokens(self) -> list[Any]:
        """Those from `Tokenizer.add_tokens(backend, ...)`."""
        if self._latest is None or self._latest.added is self.followed.added:
            return []
        return [token.token() for id, token in self._latest.added.items() if id not in self.followed.added]

    def _read_all_but_the_model(self) -> Snapshot:
        assert self._latest is not None
        self._latest = read_edits(self.backend, self._latest, {})
        return self._latest


def lend(shared: SharedBackend, snapshot: Snapshot, method: str, lent: dict[SharedBackend, PrivateBackend]) -> None:
    """Puts a private backend into `lent`. It has yet to follow the snapshot, which one with more tokens cannot."""
    if len(shared.kept) > 1:
        _native.locked(_native.write_lock(), _lend_kept, shared, snapshot, method, lent)
    if shared not in lent:
        try:
            private = shared.idle.pop()
        except IndexError:
            private = None
        if private is None or len(private.followed.added) > len(snapshot.added):
            private = PrivateBackend(shared)
        private.method, private.backend.model = method, snapshot.model.handle
        lent[shared] = private


def _lend_kept(shared: SharedBackend, snapshot: Snapshot, method: str, lent: dict[SharedBackend, Any]) -> None:
    """Each kept one slows every call, so a method that gives one away time after time gives away the same."""
    its_own = [private for private in shared.kept if private.method == method]
    if len(its_own) > 1 and its_own[-1].followed.added is snapshot.added and not snapshot.patched_methods():
        lent[shared] = its_own[-1]
        shared.kept = [private for private in shared.kept if private is not its_own[-1]]


def take_back(shared: SharedBackend, lent: dict[SharedBackend, PrivateBackend]) -> None:
    """Its edits have been passed on."""
    private = lent[shared]
    is_whole = private._latest is not None
    if private.is_exposed and private.may_be_edited and is_whole and private.is_held():
        _native.locked(_native.write_lock(), private.hand_over_assigned_parts, shared)
        if private.is_held():
            _native.locked(_native.write_lock(), shared.keep, private)
            del lent[shared]
            return
    private.may_be_edited = False
    # With the model, it would seem to be one more holder of that.
    private.backend.model = _NO_MODEL
    if private.is_exposed:
        shared.look_at_the_model()
    private.is_exposed = False
    del lent[shared]
    if is_whole and private.followed.model is shared.snapshot.model and len(shared.idle) < _MOST_IDLE:
        shared.idle.append(private)


def run_patch(shared: SharedBackend, snapshot: Snapshot, patch: Callable[[], Any]) -> Any:
    """A patch calls the backend that it was made for, so each that it can reach is for a moment as the snapshot is."""
    changes = parts.difference(shared.read().values(), snapshot.values())
    backends = [shared.backend, *(private.backend for private in shared.kept)]
    before = [(backend, key, parts.get(backend, key)) for backend in backends for key in changes]
    try:
        for backend, key, _ in before:
            parts.put(backend, key, changes[key])
        return patch()
    finally:
        for backend, key, value in before:
            parts.put(backend, key, value)
