"""The example server's /health latency while 64 clients send 100 KB prompts, on loopback.

The same app also runs on plain transformers, inline and in a thread pool. Event-loop delay is how
late a 1 ms timer fires inside the server. Needs fastapi, uvicorn and aiohttp.
"""

import argparse
import asyncio
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import socket
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import aiohttp
import common
import uvicorn
from tqdm import tqdm

WAYS = ["transformers inline", "transformers in threads", "tokpool"]
CLIENTS, PROMPT_CHARS = 64, 100_000


class Plain:
    def __init__(self, model: str, threaded: bool) -> None:
        self.tokenizer, self.threaded = common.load_plain(model), threaded

    async def encode(self, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(self.tokenizer.encode, *args, **kwargs)
        return await asyncio.to_thread(call) if self.threaded else call()


def serve(way: str, model: str, listener: socket.socket) -> None:
    os.environ["MODEL"] = model
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    example: Any = importlib.import_module("server")
    app, delays = example.app, list[float]()
    if way != "tokpool":
        example.tokenizer = Plain(model, threaded="threads" in way)

    @app.get("/delays")
    async def take_delays() -> list[float]:
        taken, delays[:] = delays[:], []
        return taken

    async def run() -> None:
        # A blocked loop would otherwise take waiting clients for idle ones, and drop them.
        config = uvicorn.Config(app, log_level="error", timeout_keep_alive=300)
        server = asyncio.create_task(uvicorn.Server(config).serve([listener]))
        while not server.done():
            start = time.perf_counter()
            await asyncio.sleep(0.001)
            delays.append(max(0, time.perf_counter() - start - 0.001) * 1e3)

    asyncio.run(run())


async def drive(url: str, seconds: float, pause: float) -> list[object]:
    bodies = [json.dumps({"text": text}).encode() for text in common.chunks(common.text(), PROMPT_CHARS)]
    connector, waits = aiohttp.TCPConnector(limit=0), []
    async with aiohttp.ClientSession(url, connector=connector, timeout=aiohttp.ClientTimeout(120)) as http:

        async def get(path: str) -> Any:
            async with http.get(path) as reply:
                return await reply.json()

        async def client(index: int) -> int:
            count = 0
            await asyncio.sleep(pause * index / CLIENTS)
            while time.monotonic() < end:
                body, headers = bodies[(index + count) % len(bodies)], {"content-type": "application/json"}
                async with http.post("/count", data=body, headers=headers, raise_for_status=True) as reply:
                    await reply.read()
                count += 1
                await asyncio.sleep(pause)
            return count

        await get("/delays")
        began = time.monotonic()
        end = began + seconds
        clients = asyncio.gather(*map(client, range(CLIENTS)))
        while not clients.done():
            start = time.perf_counter()
            await get("/health")
            waits.append((time.perf_counter() - start) * 1e3)
            await asyncio.sleep(0.01)
        rate, delays = sum(await clients) / (time.monotonic() - began), await get("/delays")
    return [
        rate,
        *(f(values) for values in (waits, delays) for f in (statistics.median, lambda v: common.percentile(v, 0.99))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--pauses", type=float, nargs="+", default=[0, 0.25], help="a client's wait between requests")
    args, rows = parser.parse_args(), []
    for way in tqdm(WAYS):
        with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as stack:
            # asyncio does not set this on a listener that it is handed, and small replies would wait 40 ms.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = multiprocessing.get_context("spawn").Process(target=serve, args=(way, args.model, listener))
            server.start()
            stack.callback(server.join)
            stack.callback(server.kill)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            rows += [[way, f"{pause:g}", *asyncio.run(drive(url, args.seconds, pause))] for pause in args.pauses]
    header = ["Way", "Pause s", "Requests/s", "/health median ms", "/health p99 ms", "Delay median ms", "Delay p99 ms"]
    common.print_table(header, rows)


if __name__ == "__main__":
    main()
