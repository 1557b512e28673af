"""What each low-level trick gains. It builds tokpool without one at a time, which needs maturin and a few minutes.

Each build runs in a process of its own, and they take turns every few milliseconds, so that the machine's noise hits
all alike. A run gives the median of the paired ratios, and each run has new processes, with other pages of memory.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import common

# Each trick, with the load that it is there for.
TRICKS = {"ints": "prompt", "huge_pages": "prompt", "affinity": "batch after a pause"}
TRICKS["core_limit"] = "large batches with threads=64"
TURNS = 60


def serve(text: str | None) -> None:
    """Answers each line of a turn's number and a load with the seconds that it took."""
    import tokpool

    tok, body = tokpool.from_pretrained(common.MODEL), common.text(text)
    prompts, sentences = common.chunks(body), common.chunks(body, 400)
    for line in sys.stdin:
        turn, load = int(line.split()[0]), line.strip().partition(" ")[2]
        tokpool.configure(threads=64 if load == TRICKS["core_limit"] else 0)
        if load == "prompt":
            print(common.seconds(lambda part: [len(tok.encode(p)) for p in part], prompts[turn::TURNS]), flush=True)
            continue
        time.sleep(0.03)  # the helper threads end
        batch = sentences[turn::TURNS][:64] if load == TRICKS["affinity"] else sentences[:2000]
        print(common.seconds(tok, batch, padding=True, return_tensors="np"), flush=True)


def build(without: str | None, folder: Path) -> None:
    flags = ["--", "--cfg", f'tokpool_without="{without}"'] if without else []
    command = ["maturin", "build", "-q", "--release", "-i", sys.executable, "-o", str(folder), *flags]
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)


def run(root: Path) -> dict[str, float]:
    with contextlib.ExitStack() as stack:
        command, servers = [sys.executable, *sys.argv, "--serve"], {}
        for without in (None, *TRICKS):
            env = os.environ | {"PYTHONPATH": str(root / str(without))}
            server = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            servers[without] = stack.enter_context(server)

        def seconds(without: str | None, turn: int, load: str) -> float:
            server = servers[without]
            assert server.stdin and server.stdout
            print(turn, load, file=server.stdin, flush=True)
            return float(server.stdout.readline())

        for without in servers:
            seconds(without, 0, "prompt")
        ratios: dict[str, list[float]] = {trick: [] for trick in TRICKS}
        for load in dict.fromkeys(TRICKS.values()):
            order = [None, *(trick for trick in TRICKS if TRICKS[trick] == load)]
            for turn in range(1, TURNS):
                order.append(order.pop(0))
                times = {without: seconds(without, turn, load) for without in order}
                for trick in filter(None, order):
                    ratios[trick].append(times[trick] / times[None])
    return {trick: statistics.median(each) for trick, each in ratios.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--builds", type=Path, help="a folder in which to keep the builds for the next time")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.text)
        return
    with tempfile.TemporaryDirectory() as scratch:
        root = args.builds or Path(scratch)
        for without in (None, *TRICKS):
            if not (root / str(without)).exists():
                build(without, root / str(without))
        runs = [run(root) for _ in range(args.runs)]
    rows = [(trick, load, ", ".join(f"{each[trick] - 1:+.0%}" for each in runs)) for trick, load in TRICKS.items()]
    common.print_table(["Trick", "Load", "Time without it, in each run"], rows)


if __name__ == "__main__":
    main()
