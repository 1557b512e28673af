"""What loading, copying and changing cost, and how time scales with threads and with size."""

import argparse
import copy
import random
import statistics
import string
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import common
import tokpool

WHISPER = "openai/whisper-tiny"


def two_threads(tok: Any, make_texts: Callable[[], list[str]]) -> str:
    def lane(part: list[str]) -> None:
        for text in part:
            tok.encode(text)

    def run(threads: int) -> float:
        texts = make_texts()
        with ThreadPoolExecutor(threads) as pool:
            return common.seconds(lambda: list(pool.map(lane, [texts[start::threads] for start in range(threads)])))

    one, two = map(min, zip(*((run(1), run(2)) for _ in range(15)), strict=True))
    return f"{one / two:.2f}× one thread"


def changing(model: str, change: Callable[[Any, int], object], added: int = 0) -> str:
    """A change before each short text."""
    both = [tokpool.wrap(common.load_plain(model)), common.load_plain(model)]

    def run(tok: Any, start: int) -> float:
        return common.seconds(lambda: [(change(tok, start + step), tok.encode("a ferry")) for step in range(40)])

    for tok in both:
        tok.add_tokens([f"<item{number}>" for number in range(added)])
    ratio = statistics.median(run(both[0], start) / run(both[1], start) for start in range(0, 600, 40))
    return f"{ratio:.1f}× the time in transformers"


def rows(model: str) -> Iterator[tuple[str, str]]:
    plain, kept = common.load_plain(model), list[Any]()
    loading = common.seconds(common.load_plain, model)
    before = common.memory_mb()
    took = common.seconds(lambda: kept.append(tokpool.wrap(plain)))
    tok, body, rng = kept[0], common.text(), random.Random(0)
    yield "Wrapping a loaded tokenizer", f"{took:.2f} s on top of {loading:.2f} s, {common.memory_mb() - before:.0f} MB"
    before = common.memory_mb()
    took = common.seconds(lambda: kept.extend(copy.deepcopy(tok) for _ in range(8)))
    yield "Eight deep copies", f"{took * 1e3:.0f} ms, {common.memory_mb() - before:.0f} MB"
    yield "Adding one token", f"{min(common.seconds(kept[1].add_tokens, [f'<{i}>']) for i in range(9)) * 1e3:.1f} ms"
    yield "The same beside 5,000", changing(model, lambda tok, step: tok.add_tokens([f"<new{step}>"]), 5000)
    yield "Whisper's language", changing(WHISPER, lambda tok, step: tok.set_prefix_tokens(("en", "fr")[step % 2]))
    compared = min(common.seconds(lambda: tok.backend_tokenizer and tok.encode("a")) for _ in range(20))
    yield "The call after `backend_tokenizer` is read", f"{compared * 1e6:.0f} µs more"
    ideographs = [chr(code) for code in range(0x4E00, 0x6000)]
    texts: dict[str, Callable[[], list[str]]] = {
        "random Chinese prompts": lambda: ["".join(rng.choices(ideographs, k=common.PROMPT_CHARS)) for _ in range(400)],
        "English and code prompts": lambda: common.chunks(body) * 3,
        "40 characters": lambda: common.chunks(body, 40),
    }
    for name, make_texts in texts.items():
        yield f"Two threads, {name}", two_threads(tok, make_texts)
    # The longest text that keeps the GIL, of words that no cache has.
    unseen = ["".join(rng.choices(string.ascii_letters + " " * 6, k=4000)) for _ in range(50)]
    held = statistics.median(common.seconds(tok.encode, text) for text in unseen)
    yield "4,000 random letters, with the GIL kept", f"{held * 1e6:.0f} µs"
    for name, unit in {
        "one letter": "a",
        "spaces": " ",
        "digits": "7",
        "CJK": "語",
        "combining marks": "\u0301",
    }.items():
        small, large = (common.seconds(tok.encode, unit * (size // len(unit.encode()))) for size in (10**6, 10**7))
        yield f"10 MB of {name}", f"{large:.2f} s, {large / small:.0f}× the time of 1 MB"
    ids = tok.encode(body)

    def steps(prompt: int) -> float:
        stream = tok.decode_stream(ids[:prompt])
        return common.seconds(lambda: [stream.step(id) for id in ids[:20_000]])

    ratio = min(steps(100_000) for _ in range(5)) / min(steps(0) for _ in range(5))
    yield "A stream step after a 100,000-token prompt", f"{ratio:.2f}× a step after none"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.MODEL)
    common.print_table(["What", "Cost"], rows(parser.parse_args().model))
