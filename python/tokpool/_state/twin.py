"""A second real backend over the first one's model, which one thread can use and edit without others noticing."""

from typing import Any

from tokpool._state import sharing
from tokpool._state.added import add_with_ids
from tokpool._state.package import Tokenizer, models
from tokpool._state.parts import PARTS, apply_settings, build_part, read_part, read_settings
from tokpool._state.snapshot import Snapshot, read_again

_NO_MODEL = models.WordLevel({}, "")


class Reporter:
    """A stand-in for a method, in a backend's `__dict__`. It is no patch of a user's, and is not copied."""


def patches_of(backend: Tokenizer) -> dict[str, Any]:
    """What others have put on the backend instance."""
    return {name: value for name, value in vars(backend).copy().items() if not isinstance(value, Reporter)}


def _options(backend: Tokenizer) -> tuple[dict[str, Any], bool, dict[str, Any]]:
    """What a reading leaves out, since calls do not depend on it."""
    return read_settings(backend), backend.encode_special_tokens, patches_of(backend)


def _set_options(backend: Tokenizer, options: tuple[dict[str, Any], bool, dict[str, Any]]) -> None:
    if (before := _options(backend)) != options:
        settings, backend.encode_special_tokens, patches = options
        apply_settings(backend, settings)
        for name in before[2]:
            delattr(backend, name)
        vars(backend).update(patches)


class Twin:
    def __init__(self) -> None:
        self.backend = Tokenizer(_NO_MODEL)
        # What it held when it last agreed with the first backend.
        self._agreed: Snapshot | None = None
        self._options = _options(self.backend)
        self._latest: Snapshot | None = None

    def follow(self, first: Tokenizer, snapshot: Snapshot) -> None:
        """Becomes as the first backend is, of which `reading` is current. Its own edits must have been passed on."""
        before, self.backend.model = self._agreed, snapshot.model.handle
        for name, part in snapshot.parts.items():
            if before is None or before.parts[name] != part:
                setattr(self.backend, name, build_part(name, part))
        if before is None or before.added is not snapshot.added:
            known = before.added if before else {}
            add_with_ids(self.backend, (token for id, token in snapshot.added.items() if known.get(id) != token))
        self._options = _options(first)
        _set_options(self.backend, self._options)
        self._agreed = self._latest = snapshot.of_copy(self.backend) if snapshot.marks else snapshot

    def snapshot(self) -> Snapshot:
        """With its own edits."""
        assert self._latest is not None
        self._latest = read_again(self.backend, self._latest, {}, borrowed=False)
        return self._latest

    def edited_parts(self) -> list[str]:
        assert self._agreed is not None
        return [name for name in PARTS if not self._agreed.has_part(self.backend, name)]

    def is_edited(self) -> bool:
        return bool(self.edited_parts()) or self._has_another_model() or _options(self.backend) != self._options

    def pass_on(self, first: Tokenizer) -> None:
        """Makes its edits in the first backend too, and leaves the rest of that as it is."""
        assert self._agreed is not None
        parts = {name: read_part(getattr(self.backend, name)) for name in self.edited_parts()}
        for name, part in parts.items():
            setattr(first, name, build_part(name, part))
        if self._has_another_model():
            first.model = self.backend.model
        if (options := _options(self.backend)) != self._options:
            _set_options(first, options)
        self._options = options
        self._agreed = self._agreed._replace(parts={**self._agreed.parts, **parts})

    def is_held(self) -> bool:
        assert self._agreed is not None
        return sharing.has_other_references(lambda: self.backend, 1) or self._agreed.has_outside_part(self.backend)

    def rest(self) -> None:
        """Lets go of the model, which would otherwise seem to be in someone's hands."""
        self.backend.model, self._latest = _NO_MODEL, None

    def _has_another_model(self) -> bool:
        assert self._agreed is not None
        return not self._agreed.model.is_in(self.backend)
