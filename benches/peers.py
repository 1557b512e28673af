"""tokpool beside transformers and whichever of the peers in `engines.py` are installed.

Each library has its own process, and they take turns. Every round has text that none has seen. A
figure is the median round in microseconds a call. Results that differ from transformers' are marked
with * and not ranked.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import common
from engines import ENGINES, PEERS
from tqdm import tqdm

WARM_UP, ROUNDS = 3, 10
LOADS = ["short", "prompt", "long", "chat", "truncate", "batch", "offsets", "decode", "stream", "threads"]


def rounds(load: str, body: str, tok: Any) -> tuple[str, list[list[Any]]]:
    """The engines' call for a load, and its inputs for each round."""

    def dealt(size: int, most: int) -> list[list[str]]:
        pieces = common.chunks(body, size)
        random.Random(0).shuffle(pieces)
        return [pieces[index::ROUNDS][:most] for index in range(ROUNDS)]

    if load == "short":
        return "encode", dealt(40, 2000)
    if load == "chat":
        end = tok.eos_token or tok.sep_token
        talks = [[f"{('user', 'assistant')[i % 2]}\n{turn}{end}" for i, turn in enumerate(t)] for t in dealt(1200, 40)]
        return "encode", [["".join(turns[: last + 1]) for last in range(0, len(turns), 2)] for turns in talks]
    if load in ("long", "truncate"):
        return ("encode" if load == "long" else load), [["".join(part)] for part in dealt(common.PROMPT_CHARS, 58)]
    if load == "batch":
        return load, [[part[start : start + 64] for start in range(0, len(part), 64)] for part in dealt(400, 512)]
    prompts = dealt(common.PROMPT_CHARS, 140 if load in ("prompt", "threads") else 30)
    if load in ("decode", "stream"):
        return load, [[tok.encode(text, add_special_tokens=False) for text in part] for part in prompts]
    return ("encode" if load == "prompt" else load), prompts


def measure(call: str, inputs: list[list[Any]], spec: dict[str, Any], v1_python: str | None) -> dict[str, Any]:
    pythons = {name: v1_python if name == "tokenizers1" else sys.executable for name in ENGINES}
    times, wrong = {name: list[float]() for name in ENGINES}, set[str]()
    with contextlib.ExitStack() as stack:
        workers: dict[str, Any] = {}
        for name, python in pythons.items():
            if python:
                command = [python, str(Path(__file__).with_name("engines.py")), name, json.dumps(spec)]
                errors = None if name == "tokpool" else subprocess.DEVNULL
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
                workers[name] = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

        def ask(name: str, request: list[Any]) -> Any:
            print(json.dumps(request), file=workers[name].stdin, flush=True)
            return json.loads(workers[name].stdout.readline())

        for index, part in enumerate(inputs):
            order = random.Random(index).sample(list(workers), len(workers))
            answers = {name: answer for name in order if (answer := ask(name, [call, part]))}
            for name, (seconds, digest) in answers.items():
                times[name].append(seconds / len(part) * 1e6)
                wrong |= {name} if digest != answers["transformers"][1] else set()
    us = {name: statistics.median(each[WARM_UP:]) for name, each in times.items() if len(each) == ROUNDS}
    best = min((us.keys() & PEERS.keys()) - wrong, key=us.__getitem__, default=None)
    ratios = {"vs_transformers": us["transformers"] / us["tokpool"], "vs_best": best and us[best] / us["tokpool"]}
    return {"us": us, "wrong": sorted(wrong), "best": best, **ratios}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=[common.MODEL])
    parser.add_argument("--texts", nargs="+", default=[None], help="UTF-8 files, best over 1 MB each")
    parser.add_argument("--loads", nargs="+", default=LOADS, choices=LOADS)
    parser.add_argument("--v1-python", help="an interpreter with tokenizers 1.0 and numpy")
    parser.add_argument("--json", type=Path, help="where to save the figures, for plot.py")
    args, rows = parser.parse_args(), []
    bodies = {Path(path).stem if path else "python": common.text(path) for path in args.texts}
    if min(map(len, bodies.values())) < ROUNDS * common.PROMPT_CHARS:
        parser.error(f"each text needs at least {ROUNDS * common.PROMPT_CHARS:,} characters")
    for model in args.models:
        tok = common.load_plain(model)
        tok.pad_token = tok.pad_token or tok.eos_token
        tok.encode("")  # clears the saved truncation and padding
        with tempfile.TemporaryDirectory() as folder:
            spec = {"model": model, "file": f"{folder}/tokenizer.json", "side": tok.padding_side}
            spec |= {"pad_token": tok.pad_token, "pad_id": tok.pad_token_id}
            tok.backend_tokenizer.save(spec["file"])
            for load, text in tqdm([(load, text) for load in args.loads for text in bodies], model):
                cell = measure(*rounds(load, bodies[text], tok), spec | {"load": load}, args.v1_python)
                rows.append({"model": Path(model).name, "load": load, "text": text, **cell})
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))

    def shown(row: dict[str, Any], name: str) -> str:
        return f"{row['us'][name]:,.1f}{'*' * (name in row['wrong'])}" if name in row["us"] else "-"

    def ratios(row: dict[str, Any]) -> list[str]:
        return [f"{row['vs_transformers']:,.0f}", f"{row['vs_best']:.2f}" if row["best"] else "-"]

    cells = ([r["model"], r["load"], r["text"], *(shown(r, name) for name in ENGINES), *ratios(r)] for r in rows)
    common.print_table(["Model", "Load", "Text", *ENGINES, "× transformers", "× best peer"], cells)
    return any("tokpool" in row["wrong"] for row in rows)


if __name__ == "__main__":
    sys.exit(main())
