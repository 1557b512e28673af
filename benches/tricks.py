"""What each low-level trick gains. It builds tokpool without one at a time, which needs maturin and a few minutes."""

import argparse
import json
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


def measure(text: str | None) -> dict[str, float]:
    import tokpool

    tok, body = tokpool.from_pretrained(common.MODEL), common.text(text)
    prompts, sentences, batches = common.chunks(body), common.chunks(body, 400), []
    rounds = [common.seconds(lambda part: [tok.encode(p) for p in part], prompts[start::9]) for start in range(9)]
    for start in range(0, 64 * 40, 64):
        time.sleep(0.03)  # the helper thread ends
        batches.append(common.seconds(tok, sentences[start : start + 64], padding=True, return_tensors="np"))
    tokpool.configure(threads=64)
    large = [common.seconds(tok, sentences[:2000], padding=True, return_tensors="np") for _ in range(30)]
    times = {"prompt": rounds[2:], "batch after a pause": batches, "large batches with threads=64": large}
    return {load: statistics.median(each) for load, each in times.items()}


def build(without: str | None, folder: Path) -> Path:
    flags = ["--", "--cfg", f'tokpool_without="{without}"'] if without else []
    command = ["maturin", "build", "-q", "--release", "-i", sys.executable, "-o", str(folder), *flags]
    subprocess.run(command, check=True, cwd=Path(__file__).parent.parent)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.text)))
        return
    with tempfile.TemporaryDirectory() as root:
        builds = {without: build(without, Path(root, str(without))) for without in (None, *TRICKS)}

        def run(without: str | None) -> dict[str, float]:
            env = os.environ | {"PYTHONPATH": str(builds[without])}
            return dict(json.loads(subprocess.check_output([sys.executable, *sys.argv, "--measure"], env=env)))

        rounds = [{without: run(without) for without in builds} for _ in range(args.rounds)]
    gains = {trick: statistics.median(r[trick][load] / r[None][load] for r in rounds) for trick, load in TRICKS.items()}
    common.print_table(
        ["Trick", "Load", "Time without it"], [(t, TRICKS[t], f"{g - 1:+.0%}") for t, g in gains.items()]
    )


if __name__ == "__main__":
    main()
