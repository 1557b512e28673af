"""The CPU time of the API server of `vllm serve` for each request, with and without tokpool.

No model runs: each request's output is its own prompt. It needs the environment of the integration tests.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import common
import psutil
from common import servers

PATH = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"key": {"type": "string", "description": "What to look up."}}}
TOOLS = [{"type": "function", "function": {"name": f"find_{i}", "parameters": SCHEMA}} for i in range(15)]
KINDS: dict[str, dict[str, Any]] = {
    "15 tools, 30 tokens out": {"max_tokens": 30, "tools": TOOLS, "tool_choice": "none"},
    "A stream of 200 tokens, with a stop string": {"max_tokens": 200, "stream": True, "stop": ["no such text"]},
    "100 tokens with 5 logprobs each": {"max_tokens": 100, "logprobs": True, "top_logprobs": 5},
}


def chats(turns: list[str], count: int) -> list[list[dict[str, str]]]:
    """Conversations that each grow to 19 turns."""
    messages = [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
    return [messages[20 * (i // 10) :][: 2 * (i % 10) + 1] for i in range(count)]


def cpu_seconds(server: Any) -> float:
    first = psutil.Process(server.process.pid)
    rust = (child for child in first.children(recursive=True) if child.name() == "vllm-rs")
    return float(sum(sum(process.cpu_times()[:2]) for process in (first, *rust)))


@contextlib.contextmanager
def started(model: str, mode: str, *flags: str) -> Iterator[Any]:
    """The mode "rust" is vLLM's Rust front end."""
    os.environ["VLLM_USE_RUST_FRONTEND"] = str(int(mode == "rust"))
    flag = "auto" if mode == "rust" else mode
    with tempfile.TemporaryDirectory() as folder, servers.vllm(model, flag, Path(folder), *flags) as server:
        yield server


def measure(model: str, mode: str, turns: list[str], count: int) -> tuple[list[float], list[Any]]:
    """CPU milliseconds for each kind and then megabytes, and the answers."""
    figures, answers = [], []
    with started(model, mode) as server:
        for index, options in enumerate(KINDS.values()):
            own = chats(turns[index * 2 * count :], count)
            requests = [{"model": model, "messages": chat, "ignore_eos": True, **options} for chat in own]
            server.post(PATH, requests[0])
            before = cpu_seconds(server)
            with ThreadPoolExecutor(16) as pool:
                replies = list(pool.map(server.post, [PATH] * count, requests))
            figures.append((cpu_seconds(server) - before) / count * 1e3)
            answers += [servers.streamed_text(r) if isinstance(r, list) else r["choices"] for r in replies]
        return [*figures, psutil.Process(server.process.pid).memory_info().rss / 2**20], answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--text", help="a UTF-8 file of 1.5 MB or more to cut the turns from")
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--rust", action="store_true", help="also measure vLLM's Rust front end")
    args = parser.parse_args()
    turns = common.chunks(common.text(args.text), 1200)
    (before, want), (after, got) = (measure(args.model, mode, turns, args.requests) for mode in ("auto", "tokpool"))
    names = [*(f"{kind}, CPU ms" for kind in KINDS), "Memory, MB"]
    common.print_table(
        ["", "No flag", "tokpool", "× less"],
        [(*row, row[1] / row[2]) for row in zip(names, before, after, strict=True)],
    )
    print(f"{sum(a != b for a, b in zip(want, got, strict=True))} of {len(want)} answers differ")
    if args.rust:
        figures = measure(args.model, "rust", turns, args.requests)[0]
        common.print_table(["", "Rust front end"], zip(names[:-1], figures, strict=False))
    return want != got


if __name__ == "__main__":
    sys.exit(main())
