"""A worker of `peers.py`: one tokenizer library behind its own fastest API.

It reads `[call, inputs]` lines, and answers `[seconds, digest of the results]`, or null if it cannot.
"""

import copy
import hashlib
import importlib
import json
import queue
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import common

Calls = dict[str, Callable[..., Any]]
THREADS = 8
BATCH = {"padding": True, "truncation": True, "max_length": 128, "return_tensors": "np"}


def joined(step: Callable[..., str | None], ids: list[int], backend: Any = None) -> str:
    return "".join([step(id) or "" for id in ids] if backend is None else [step(backend, id) or "" for id in ids])


def transformers_api(tok: Any, spec: dict[str, Any]) -> Calls:
    tok.pad_token = spec["pad_token"]
    return {
        "encode": tok.encode,
        "truncate": lambda text: tok.encode(text, truncation=True, max_length=512),
        "batch": lambda texts: tok(texts, **BATCH)["input_ids"],
        "offsets": lambda text: tok(text, return_offsets_mapping=True)["offset_mapping"],
        "decode": lambda ids: tok.decode(ids, clean_up_tokenization_spaces=False),
        "threads": lambda text, cut: tok.encode(text, truncation=cut, max_length=256 if cut else None),
    }


def tokpool(spec: dict[str, Any]) -> Calls:
    module = importlib.import_module("tokpool")
    module.configure(chat_cache=spec["load"] == "chat")
    tok = module.from_pretrained(spec["model"])
    return transformers_api(tok, spec) | {"stream": lambda ids: joined(tok.decode_stream().step, ids)}


def transformers(spec: dict[str, Any]) -> Calls:
    from tokenizers.decoders import DecodeStream

    tok, free = common.load_plain(spec["model"]), queue.SimpleQueue[Any]()
    for _ in range(THREADS if spec["load"] == "threads" else 0):
        free.put(transformers_api(copy.deepcopy(tok), spec)["threads"])

    def from_a_queue_of_copies(text: str, cut: bool) -> Any:
        call = free.get()
        try:
            return call(text, cut)
        finally:
            free.put(call)

    def stream(ids: list[int]) -> str:
        return joined(DecodeStream(skip_special_tokens=False).step, ids, tok.backend_tokenizer)

    return transformers_api(tok, spec) | {"threads": from_a_queue_of_copies, "stream": stream}


def tokenizers1(spec: dict[str, Any]) -> Calls:
    import numpy as np
    from tokenizers import Padding, Tokenizer, Truncation

    tok, cut = Tokenizer.from_file(spec["file"]).compile(), {n: Truncation(n) for n in (128, 256, 512)}
    pad = Padding(direction=spec["side"], pad_id=spec["pad_id"])

    def batch(texts: list[str]) -> Any:
        return np.array(
            [np.from_dlpack(e.ids_dlpack) for e in tok.encode_batch(texts, truncation=cut[128], padding=pad)]
        )

    return {
        "encode": lambda text: tok.encode(text).ids,
        "truncate": lambda text: tok.encode(text, truncation=cut[512]).ids,
        "batch": batch,
        "decode": lambda ids: tok.decode(ids, False),
        "stream": lambda ids: joined(tok.decode_stream().step, ids),
        "threads": lambda text, on: tok.encode(text, truncation=cut[256] if on else None).ids,
    }


def gigatoken(spec: dict[str, Any]) -> Calls:
    tok = importlib.import_module("gigatoken").Tokenizer(spec["file"])
    compatible, native = tok.as_hf(), tok.backend.encode
    compatible.padding_side = spec["side"]
    calls = transformers_api(compatible, spec)
    return {
        # The native call adds no special tokens.
        "encode": compatible.encode if compatible.encode("") else lambda text: native(text).tolist(),
        "decode": lambda ids: tok.decode(ids).decode(errors="replace"),
        **{name: calls[name] for name in ("truncate", "batch")},
    }


def fastokens(spec: dict[str, Any]) -> Calls:
    tok = importlib.import_module("fastokens").Tokenizer.from_file(spec["file"])
    stream = importlib.import_module("fastokens._native").DecodeStream
    return {
        "encode": lambda text: tok.encode(text, add_special_tokens=True).ids,
        "decode": lambda ids: tok.decode(ids, skip_special_tokens=False),
        "stream": lambda ids: joined(stream(skip_special_tokens=False).step, ids, tok),
    }


def snaptokens(spec: dict[str, Any]) -> Calls:
    tok = importlib.import_module("snaptokens").Tokenizer.from_file(spec["file"])
    return {
        "encode": lambda text: tok.encode(text, add_special_tokens=True).ids,
        "decode": lambda ids: tok.decode(ids, skip_special_tokens=False),
    }


def nanotoken(spec: dict[str, Any]) -> Calls:
    tok = importlib.import_module("nanotoken").Tokenizer(spec["file"])
    return {
        "encode": lambda text: tok.encode(text).tolist(),
        "batch": lambda texts: tok.encode_batch_padded(texts, max_length=128)["input_ids"],
    }


def tokie(spec: dict[str, Any]) -> Calls:
    tok = importlib.import_module("tokie").Tokenizer.from_json(spec["file"])
    return {"encode": lambda text: tok.encode(text).ids, "decode": tok.decode}


PEERS = {engine.__name__: engine for engine in (tokenizers1, gigatoken, fastokens, snaptokens, nanotoken, tokie)}
ENGINES = {"tokpool": tokpool, "transformers": transformers} | PEERS


def answer(calls: Calls, name: str, inputs: list[Any], pool: ThreadPoolExecutor) -> list[Any]:
    call, start = calls[name], time.perf_counter()
    if name == "threads":
        lanes = (inputs[lane::THREADS] for lane in range(THREADS))
        results = list(pool.map(lambda texts: [call(text, i % 2 == 0) for i, text in enumerate(texts)], lanes))
    else:
        results = [call(value) for value in inputs]
    took = time.perf_counter() - start
    return [took, hashlib.sha256(json.dumps(results, default=lambda array: array.tolist()).encode()).hexdigest()]


def main(engine: str, spec: str) -> None:
    answers, sys.stdout, calls, pool = sys.stdout, sys.stderr, None, ThreadPoolExecutor(THREADS)
    for line in sys.stdin:
        name, inputs = json.loads(line)
        try:
            calls = ENGINES[engine](json.loads(spec)) if calls is None else calls
            result = answer(calls, name, inputs, pool)
        except BaseException:  # a peer may be missing, lack the call, or panic
            if engine in ("tokpool", "transformers"):
                raise
            calls, result = calls or {}, None
        print(json.dumps(result), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
