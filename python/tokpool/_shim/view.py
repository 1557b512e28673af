"""The backend that transformers' own code sees during one call.

It looks like a `tokenizers.Tokenizer`, but what is written to it stays in the call, and the work
is done by the reading's engine.
"""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from tokpool import _native
from tokpool._errors import prefix
from tokpool._shim.encodings import LazyEncoding
from tokpool._state.added import add_with_ids
from tokpool._state.package import Tokenizer
from tokpool._state.parts import PARTS, apply_settings, build_model, build_part, read_part, read_settings
from tokpool._state.shared import SharedBackend
from tokpool._state.snapshot import Snapshot
from tokpool._state.twin import patches_of


def _part(name: str) -> property:
    def get(self: "CallBackend") -> Any:
        self._load(name)
        return getattr(self._own, name)

    def put(self: "CallBackend", part: Any) -> None:
        setattr(self._own, name, part)
        self._open |= {name}

    return property(get, put)


def _setting(name: str) -> property:
    return property(lambda self: getattr(self._own, name), lambda self, value: setattr(self._own, name, value))


class CallBackend:
    normalizer, pre_tokenizer, post_processor, decoder = map(_part, PARTS)
    truncation, padding, encode_special_tokens = map(_setting, ("truncation", "padding", "encode_special_tokens"))
    no_truncation, no_padding, model = map(_setting, ("no_truncation", "no_padding", "model"))

    def __init__(self, shared: SharedBackend, snapshot: Snapshot) -> None:
        self._shared, self._snapshot = shared, snapshot
        self._open: frozenset[str] = frozenset()
        self._complete = False

    def __getattr__(self, name: str) -> Any:
        if name == "_own":
            # A real backend, which checks and holds the call's settings. It gets parts and added tokens on demand.
            self._own = Tokenizer(self._snapshot.model.handle)
            return self._own
        if name in (patches := patches_of(self._shared.backend)):
            return patches[name]
        if not self._complete and hasattr(Tokenizer, name):
            for part in PARTS:
                self._load(part)
            add_with_ids(self._own, self._snapshot.added.values())
            self._complete = True
        return getattr(self._own, name)

    def _load(self, part: str) -> None:
        if part not in self._open:
            setattr(self, part, build_part(part, self._snapshot.parts[part]))

    def _current(self) -> Snapshot:
        if self._open:
            parts = {name: read_part(getattr(self._own, name)) for name in self._open}
            self._snapshot = self._snapshot.with_parts(parts)
        return self._snapshot

    def _lookup(self) -> Any:
        return self._snapshot.backends[0] if self._snapshot.engine_fault else self._snapshot.engine

    def enable_truncation(self, max_length: int, **settings: Any) -> None:
        if settings.get("stride"):
            self._load("post_processor")  # the stride is checked against its special tokens
        self._enable("truncation", max_length=max_length, **settings)

    def enable_padding(self, **settings: Any) -> None:
        self._enable("padding", **settings)

    def _enable(self, what: str, **settings: Any) -> None:
        try:
            getattr(self._own, f"enable_{what}")(**settings)
        except Exception as error:
            names = {"length": "max_length", "direction": f"{what}_side"}
            prefix(error, f"{what} with " + ", ".join(f"{names.get(k, k)}={v!r}" for k, v in settings.items()))
            raise

    def encode_batch(self, input: Sequence[Any], is_pretokenized: bool = False, add_special_tokens: bool = True) -> Any:
        snapshot, kind, split = self._current(), "words" if is_pretokenized else "text", self.encode_special_tokens
        if not isinstance(is_pretokenized, bool | np.bool_):
            raise TypeError(f"is_split_into_words must be a bool, not {type(is_pretokenized).__name__}")
        if snapshot.engine_fault:
            encode = snapshot.backends[split].encode
            items = _native.checked_items(input, is_pretokenized)
            input = [[encode(text, is_pretokenized=is_pretokenized).__getstate__() for text in item] for item in items]
            kind = "encoded"
        rows = snapshot.engine.encode(input, kind, add_special_tokens, split, self.truncation, self.padding)
        rows.count_in(self._shared.counts)
        return [LazyEncoding(rows[index]) for index in range(len(rows))]

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = True) -> Any:
        snapshot = self._current()
        self._shared.counts.count_decoded(len(ids) if isinstance(ids, Sized) else 0)
        if snapshot.decode_patch or snapshot.engine_fault:
            decode = snapshot.decode_patch or self._lookup().decode
            return decode(_native.checked_ids(ids, "token_ids"), skip_special_tokens=skip_special_tokens)
        return snapshot.engine.decode(ids, skip_special_tokens)

    def token_to_id(self, token: str) -> Any:
        return self._lookup().token_to_id(token)

    def id_to_token(self, id: int) -> Any:
        return self._lookup().id_to_token(id)

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return self._current().engine.num_special_tokens_to_add(is_pair)

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        return self._snapshot.size if with_added_tokens else self._snapshot.model.size

    def get_vocab(self, with_added_tokens: bool = True) -> Any:
        return self._lookup().get_vocab(with_added_tokens)

    def get_added_tokens_decoder(self) -> Any:
        return self._shared.added_tokens_of(self._snapshot)

    def save(self, path: str, pretty: bool = True) -> None:
        apply_settings(self._own, read_settings(self._shared.backend))
        # The model's owner may have edited it since.
        if self._shared.borrowed and not self._snapshot.model_fault:
            self._own.model = build_model(*self._snapshot.model_state())
        self.__getattr__("save")(path, pretty)

    def add_tokens(self, tokens: list[Any]) -> Any:
        return self._add("add_tokens", tokens)

    def add_special_tokens(self, tokens: list[Any]) -> Any:
        return self._add("add_special_tokens", tokens)

    def _add(self, method: str, tokens: list[Any]) -> Any:
        """Ids that a call hands out must outlive it, so these go to the tokenizer itself."""
        count = getattr(self._shared.backend, method)(tokens)
        self._snapshot, self._complete = _native.locked(_native.write_lock(), self._shared.read), False
        return count
