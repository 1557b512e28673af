"""The CPU time of SGLang's HTTP process for each request, with and without tokpool.

SmolLM2 runs behind it, on the CPU. It needs the environment of the integration tests, and their `loopback_only.sh`.
"""

import argparse
import tempfile
from pathlib import Path

import common
import psutil
from common import servers
from vllm_serve import PATH, chats

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def milliseconds(with_tokpool: bool, turns: list[str], count: int) -> float:
    """Less what it uses while idle, since the model keeps each request waiting."""
    with tempfile.TemporaryDirectory() as folder, servers.sglang(MODEL, with_tokpool, Path(folder)) as server:
        first, *requests = ({"model": MODEL, "messages": chat, "max_tokens": 4} for chat in chats(turns, count + 1))
        server.post(PATH, first)
        process = psutil.Process(server.process.pid)
        idle = process.cpu_percent(10) / 100
        before = sum(process.cpu_times()[:2])
        took = common.seconds(lambda: [server.post(PATH, request) for request in requests])
        return float(sum(process.cpu_times()[:2]) - before - idle * took) / count * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", help="a UTF-8 file to cut the turns from")
    parser.add_argument("--requests", type=int, default=40)
    args = parser.parse_args()
    if not servers.has_only_loopback():
        parser.error("run this through tests/integrations/loopback_only.sh")
    turns = common.chunks(common.text(args.text), 500)
    figures = [milliseconds(with_tokpool, turns, args.requests) for with_tokpool in (False, True)]
    common.print_table(["Without tokpool, CPU ms", "With it"], [figures])


if __name__ == "__main__":
    main()
