"""What transformers' own code gets as the backend during a call.

It passes everything on to the method's private backend, and notes what is written, which ends with the call.
"""

import functools
from collections.abc import Callable, Sequence, Sized
from typing import Any

import numpy as np

from tokpool import _native
from tokpool._errors import prefix
from tokpool._isolation.backend import run_patch
from tokpool._isolation.isolation import Isolation
from tokpool._shim.encodings import LazyEncoding
from tokpool._state.parts import OPTIONS, PARTS


def call_backend(isolation: Isolation) -> "CallBackend":
    is_patched = isolation.common_plan.code_check.patches_backend or isolation.snapshot()[1].patched_methods()
    return CallBackend(isolation) if is_patched else EngineBackend(isolation)


class CallBackend:
    _isolation: Isolation

    def __init__(self, isolation: Isolation) -> None:
        vars(self)["_isolation"] = isolation

    def __getattr__(self, name: str) -> Any:
        private = self._isolation.private_backend()
        if name in (*OPTIONS, *PARTS, "model"):
            private.may_be_edited |= name in PARTS
            return getattr(private.backend, name)
        found = getattr(self._isolation.expose(), name)
        shared, snapshot = self._isolation.snapshot()
        if name not in snapshot.patched_methods():
            return found
        run = functools.partial(_native.locked, _native.write_lock(), run_patch, shared, snapshot)
        return lambda *args, **kwargs: run(lambda: found(*args, **kwargs))

    def __setattr__(self, name: str, value: Any) -> None:
        self._write(name, lambda backend: setattr(backend, name, value))

    def no_truncation(self) -> None:
        self._write("truncation", lambda backend: backend.no_truncation())

    def no_padding(self) -> None:
        self._write("padding", lambda backend: backend.no_padding())

    def enable_truncation(self, max_length: int, **settings: Any) -> None:
        self._enable("truncation", max_length=max_length, **settings)

    def enable_padding(self, **settings: Any) -> None:
        self._enable("padding", **settings)

    def _enable(self, what: str, **settings: Any) -> None:
        try:
            self._write(what, lambda backend: getattr(backend, f"enable_{what}")(**settings))
        except Exception as error:
            names = {"length": "max_length", "direction": f"{what}_side"}
            prefix(error, f"{what} with " + ", ".join(f"{names.get(k, k)}={v!r}" for k, v in settings.items()))
            raise

    def _write(self, key: str, change: Callable[[Any], None]) -> None:
        private = self._isolation.private_backend()
        private.may_be_edited |= key not in OPTIONS
        self._isolation.call_writes.write(private, key, lambda: change(private.backend))


class EngineBackend(CallBackend):
    """The same where no method of the backend is patched. The engine then does their work."""

    def encode_batch(self, input: Sequence[Any], is_pretokenized: bool = False, add_special_tokens: bool = True) -> Any:
        if not isinstance(is_pretokenized, bool | np.bool_):
            raise TypeError(f"is_split_into_words must be a bool, not {type(is_pretokenized).__name__}")
        backend, (shared, snapshot) = self._isolation.private_backend().backend, self._isolation.snapshot()
        kind, split = "words" if is_pretokenized else "text", backend.encode_special_tokens
        if snapshot.engine_fault:
            encode = snapshot.backends[split].encode
            items = _native.checked_items(input, is_pretokenized)
            input = [[encode(text, is_pretokenized=is_pretokenized).__getstate__() for text in item] for item in items]
            kind = "encoded"
        rows = snapshot.engine.encode(input, kind, add_special_tokens, split, backend.truncation, backend.padding)
        rows.count_in(shared.counts)
        return [LazyEncoding(rows[index]) for index in range(len(rows))]

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = True) -> Any:
        shared, snapshot = self._isolation.snapshot()
        shared.counts.count_decoded(len(ids) if isinstance(ids, Sized) else 0)
        if snapshot.decode_patch or snapshot.engine_fault:
            decode = snapshot.decode_patch or self._lookup().decode
            return decode(_native.checked_ids(ids, "token_ids"), skip_special_tokens=skip_special_tokens)
        return snapshot.engine.decode(ids, skip_special_tokens)

    def token_to_id(self, token: str) -> Any:
        return self._lookup().token_to_id(token)

    def id_to_token(self, id: int) -> Any:
        return self._lookup().id_to_token(id)

    def num_special_tokens_to_add(self, is_pair: bool) -> int:
        return self._isolation.snapshot()[1].engine.num_special_tokens_to_add(is_pair)

    def get_vocab_size(self, with_added_tokens: bool = True) -> int:
        _, snapshot = self._isolation.snapshot()
        return snapshot.size if with_added_tokens else snapshot.model.size

    def get_vocab(self, with_added_tokens: bool = True) -> Any:
        return self._lookup().get_vocab(with_added_tokens)

    def get_added_tokens_decoder(self) -> Any:
        shared, snapshot = self._isolation.snapshot()
        return shared.added_tokens_of(snapshot)

    def _lookup(self) -> Any:
        _, snapshot = self._isolation.snapshot()
        return snapshot.backends[0] if snapshot.engine_fault else snapshot.engine
