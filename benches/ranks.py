"""Tokenizers that run on tiktoken, with and without tokpool. It needs `pip install ".[test]"`.

One is Mistral's Tekken, as mistral-common ships it. The other is the tests' class of Kimi's kind, or with --model,
a real one, whose remote code is run.
"""

import argparse
import importlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
import mistral_common
import tokpool
import transformers

sys.path.append(str(Path(__file__).parents[1] / "tests"))
ROUNDS = 7


def chat(tok: Any, text: str) -> object:
    turns = enumerate(common.chunks(text, len(text) // 19)[:19])
    return tok.apply_chat_template([{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in turns])


# The size of a text, how many of them make a round, and the call.
LOADS: dict[str, tuple[int, int, Callable[[Any, str], object]]] = {
    "prompt": (common.PROMPT_CHARS, 30, lambda tok, text: tok(text)),
    "100 KB": (100_000, 1, lambda tok, text: tok(text)),
    "chat": (common.PROMPT_CHARS, 30, chat),
}


def rows(name: str, plain: Any, body: str) -> Iterator[tuple[object, ...]]:
    start = time.perf_counter()
    tok = tokpool.wrap(plain)
    print(f"{name}: wrapping {len(plain):,} tokens takes {time.perf_counter() - start:.2f} s")
    for index, (load, (size, count, call)) in enumerate(LOADS.items()):
        texts, times = common.chunks(body[index * len(body) // len(LOADS) :], size), []
        for part in (texts[turn * count :][:count] for turn in range(ROUNDS)):
            times.append([common.seconds(list, map(call, [t] * count, part)) / count * 1e6 for t in (tok, plain)])
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        yield name, load, ours, theirs, theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    parser.add_argument("--text", help="a UTF-8 file of 2 MB or more")
    args = parser.parse_args()
    body = common.text(args.text)
    with tempfile.TemporaryDirectory() as folder:
        source = args.model or importlib.import_module("ranked").save(Path(folder))
        kimi = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=True)
    tekken = transformers.MistralCommonBackend(Path(mistral_common.__file__).with_name("data") / "tekken_240911.json")
    found = [*rows("Kimi's kind", kimi, body), *rows("Tekken", tekken, body)]
    common.print_table(["Tokenizer", "Load", "tokpool µs", "Plain µs", "× faster"], found)


if __name__ == "__main__":
    main()
