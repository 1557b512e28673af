"""The memory that each worker of `examples/server.py` adds under gunicorn, with and without --preload.

It is the pages that no other process shares, after the worker has served prompts. It needs
`pip install gunicorn uvicorn-worker fastapi prometheus_client`.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import common
import psutil
from common import ROOT, servers


def megabytes_a_worker(prompts: list[str], *flags: str) -> float:
    command = [servers.program("gunicorn"), "server:app", "--chdir", str(ROOT / "examples"), "-w", "2", *flags]
    command += ["-k", "uvicorn_worker.UvicornWorker", "-b", "127.0.0.1:{port}"]
    with tempfile.TemporaryDirectory() as folder, servers.serving(command, Path(folder, "log")) as server:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda text: server.post("/count", {"text": text}), prompts))
        workers = psutil.Process(server.process.pid).children()
        return float(statistics.median(worker.memory_full_info().uss / 2**20 for worker in workers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text")
    args = parser.parse_args()
    os.environ |= {"MODEL": args.model, "TOKPOOL_THREADS": "1"}
    prompts = common.chunks(common.text(args.text))
    ways = {"Each worker loads": (), "--preload": ("--preload",)}
    common.print_table(["Way", "MB a worker"], [(way, megabytes_a_worker(prompts, *ways[way])) for way in ways])
