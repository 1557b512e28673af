"""`encode_arrow` beside the fastest corpus calls of fastokens and gigatoken: MB for each CPU second, on one thread.

The first pass meets the words for the first time. The second, over the same text cut elsewhere, stands for the rest
of a large corpus. Each engine runs in a process of its own. It needs `pip install fastokens gigatoken awkward`.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import common


def engine(name: str, folder: str) -> tuple[Callable[[Any], object], Callable[[list[str]], Any]]:
    """The call, and how its input is made."""
    module, file = importlib.import_module(name), f"{folder}/tokenizer.json"
    if name == "tokpool":
        tok = module.from_pretrained(folder)
        return lambda rows: tok.encode_arrow(rows, add_special_tokens=False), importlib.import_module("pyarrow").array
    if name == "fastokens":
        return module.Tokenizer.from_file(file).encode_batch_flat, list
    importlib.import_module("awkward")
    peer = module.Tokenizer(file)
    return (
        lambda source: peer.encode_batch(source, parallel=False),
        lambda texts: module.BytesSource("\0".join(texts).encode(), separator=b"\0"),
    )


def passes(name: str, folder: str, path: str | None) -> list[float]:
    (call, prepared), text, speeds = engine(name, folder), common.text(path).replace("\0", ""), []
    for size in (4000, 2311):
        rows, start = prepared(common.chunks(text, size)), time.process_time()
        call(rows)
        speeds.append(len(text.encode()) / 1e6 / (time.process_time() - start))
    return speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text", help="a UTF-8 file, best of 25 MB or more")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"
    runs: dict[str, list[list[float]]] = {name: [] for name in ("tokpool", "fastokens", "gigatoken")}
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1, None, (), 1) as pool:
        common.load_plain(args.model).save_pretrained(folder)
        for name in list(runs) * args.rounds:
            runs[name].append(pool.apply(passes, (name, folder, args.text)))
    rows = [[name, *map(statistics.median, zip(*speeds, strict=True))] for name, speeds in runs.items()]
    common.print_table(["MB a CPU second", "First pass", "Second pass"], rows)


if __name__ == "__main__":
    main()
