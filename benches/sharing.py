"""Five ways to use a tokenizer from several threads, with truncation on for every other call."""

import argparse
import copy
import multiprocessing
import queue
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import common
import tokpool
from tqdm import tqdm

WAYS = ["plain transformers", "a lock", "a copy per thread", "a queue of copies", "tokpool"]
Encode = Callable[[int, str, bool], list[int]]


def encode(tokenizer: Any, text: str, cut: bool) -> Any:
    return tokenizer.encode(text, truncation=cut, max_length=256 if cut else None)


def start(way: str, model: str, threads: int) -> Encode:
    """A function of the thread's number, a text, and whether to truncate."""
    shared = tokpool.from_pretrained(model) if way == "tokpool" else common.load_plain(model)
    copies = [copy.deepcopy(shared) for _ in range(threads if "cop" in way else 0)]
    lock, free = threading.Lock(), queue.SimpleQueue[Any]()
    for tokenizer in copies:
        free.put(tokenizer)

    def locked(_: int, text: str, cut: bool) -> Any:
        with lock:
            return encode(shared, text, cut)

    def borrowed(_: int, text: str, cut: bool) -> Any:
        tokenizer = free.get()
        try:
            return encode(tokenizer, text, cut)
        finally:
            free.put(tokenizer)

    ways: dict[str, Encode] = {"a lock": locked, "a queue of copies": borrowed}
    ways["a copy per thread"] = lambda thread, text, cut: encode(copies[thread], text, cut)
    return ways.get(way, lambda _, text, cut: encode(shared, text, cut))


def measure(way: str, model: str, threads: int, calls: list[tuple[str, bool, list[int]]]) -> list[object]:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401  (not part of the start-up)

    memory, began = common.memory_mb(), time.perf_counter()
    call = start(way, model, threads)
    start_up = time.perf_counter() - began

    def lane(thread: int) -> list[tuple[float, str]]:
        results = []
        for text, cut, want in calls[thread * len(calls) // threads : (thread + 1) * len(calls) // threads]:
            began = time.perf_counter()
            try:
                got = call(thread, text, cut)
            except Exception:
                got = None
            took = time.perf_counter() - began
            results.append((took * 1e6, "exception" if got is None else "right" if got == want else "wrong"))
        return results

    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        times, outcomes = zip(
            *(result for results in pool.map(lane, range(threads)) for result in results), strict=True
        )
    wall, grown = time.perf_counter() - began, round(common.memory_mb() - memory)
    latency = statistics.fmean(times), statistics.median(times), common.percentile(times, 0.99)
    return [
        threads,
        way,
        *latency,
        f"{wall:.2f}",
        outcomes.count("exception"),
        outcomes.count("wrong"),
        start_up,
        grown,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text", help="a UTF-8 file to cut the prompts from")
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 8])
    args = parser.parse_args()
    reference, prompts = common.load_plain(args.model), common.chunks(common.text(args.text))[: args.calls]
    known = [
        (text, i % 2 == 0, encode(reference, text, i % 2 == 0)) for i, text in enumerate(tqdm(prompts, "reference"))
    ]
    calls, rows = [known[i % len(known)] for i in range(args.calls)], []
    for threads, way in tqdm([(threads, way) for threads in args.threads for way in WAYS], "measuring"):
        # A new process for each row, so that start-up and memory are its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rows.append(pool.apply(measure, (way, args.model, threads, calls)))
    header = ["Threads", "Way", "Mean µs", "Median µs", "p99 µs", "Wall s", "Exceptions", "Wrong", "Start-up s", "MB"]
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
