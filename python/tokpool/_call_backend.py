"""The backend that transformers' own code sees during one call.

It looks like a `tokenizers.Tokenizer`, but what is written to it stays in the call, and the work
is done by the snapshot's engine.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tokpool import _native, _snapshot
from tokpool._encodings import Encodings, Row
from tokpool._errors import prefix
from tokpool._shared import Shared
from tokpool._snapshot import PARTS, Snapshot


class EmptyBatchError(IndexError):
    """Raised where transformers would fail on a batch with no items."""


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

    def __init__(self, shared: Shared, snapshot: Snapshot) -> None:
        self._shared, self._snapshot = shared, snapshot
        # A real backend, which checks and holds the call's settings. It gets parts and added tokens on demand.
        self._own = Tokenizer(snapshot.model)
        self._open: frozenset[str] = frozenset()
        self._complete = False

    def __getattr__(self, name: str) -> Any:
        if name in vars(self._shared.backend):
            return vars(self._shared.backend)[name]
        if not self._complete and hasattr(Tokenizer, name):
            for part in PARTS:
                self._load(part)
            _snapshot.add_tokens(self._own, self._snapshot.added)
            self._complete = True
        return getattr(self._own, name)

    def _load(self, part: str) -> None:
        if part not in self._open:
            setattr(self, part, _snapshot.build_part(part, self._snapshot.parts[part]))

    def state(self) -> tuple[Shared, Snapshot]:
        return self._shared, self._current()

    def _current(self) -> Snapshot:
        if self._open:
            self._snapshot = self._snapshot.with_parts(
                {n: _snapshot.read_part(getattr(self._own, n)) for n in self._open}
            )
        return self._snapshot

    def _lookup(self) -> Any:
        return self._snapshot.backends[0] if self._snapshot.foreign else self._snapshot.engine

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
        if snapshot.foreign:
            encode = snapshot.backends[split].encode
            items = _native.checked_items(input, is_pretokenized)
            input = [[encode(text, is_pretokenized=is_pretokenized).__getstate__() for text in item] for item in items]
            kind = "encoded"
        rows = snapshot.engine.encode(input, kind, add_special_tokens, split, self.truncation, self.padding)
        if not rows:
            raise EmptyBatchError("the batch is empty")
        encodings = Encodings.of(rows)
        return [Row(rows, index, encodings) for index in range(len(rows))]

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = True) -> Any:
        snapshot, patched = self._current(), vars(self._shared.backend).get("decode")
        if patched or snapshot.foreign:
            return (patched or self._lookup().decode)(_native.checked_ids(ids), skip_special_tokens=skip_special_tokens)
        return snapshot.engine.decode(ids, skip_special_tokens)

    def stream(self, prompt_ids: Sequence[int], skip_special_tokens: bool) -> _native.DecodeStream | None:
        if self._snapshot.foreign or "decode" in vars(self._shared.backend):
            return None
        return self._snapshot.engine.stream(prompt_ids, skip_special_tokens)

    def token_to_id(self, token: str) -> Any:
        return self._lookup().token_to_id(token)

    def id_to_token(self, id: int) -> Any:
        return self._lookup().id_to_token(id)

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return self._current().engine.num_special_tokens_to_add(is_pair)

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        return self._snapshot.sizes[with_added_tokens]

    def get_vocab(self, with_added_tokens: bool = True) -> Any:
        return self._shared.backend.get_vocab(with_added_tokens)

    def get_added_tokens_decoder(self) -> Any:
        return self._shared.backend.get_added_tokens_decoder()

    def save(self, path: str, pretty: bool = True) -> None:
        _snapshot.apply_settings(self._own, _snapshot.read_settings(self._shared.backend))
        # The model's owner may have edited it since.
        if self._shared.borrowed and not self._snapshot.model_fault:
            self._own.model = _snapshot.build_model(*self._snapshot.model_state())
        self.__getattr__("save")(path, pretty)

    def add_tokens(self, tokens: list[Any]) -> Any:
        return self._add("add_tokens", tokens)

    def add_special_tokens(self, tokens: list[Any]) -> Any:
        return self._add("add_special_tokens", tokens)

    def _add(self, method: str, tokens: list[Any]) -> Any:
        """Ids that a call hands out must outlive it, so these go to the tokenizer itself."""
        with self._shared.writing({}):
            count = getattr(self._shared.lend(), method)(tokens)
        self._snapshot, self._complete = self._shared.snapshot, False
        return count
