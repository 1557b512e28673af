"""A tokenizing service whose event loop stays free.

uvicorn server:app --app-dir examples --host 127.0.0.1
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import tokpool
from fastapi import FastAPI, HTTPException
from prometheus_client import CollectorRegistry, Metric, make_asgi_app
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, PositiveInt

shared = tokpool.from_pretrained(os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct"))
# Each busy worker competes with the loop for a core, and one is enough for tens of megabytes a second.
tokenizer = tokpool.AsyncTokenizer(shared, ThreadPoolExecutor(1))


class Counters(Collector):
    """Reads tokpool's counters when Prometheus asks."""

    def collect(self) -> Iterator[Metric]:
        info = tokpool.info(shared)
        yield CounterMetricFamily("tokpool_texts_encoded", "texts encoded", info.get("texts_encoded", 0))
        yield CounterMetricFamily("tokpool_tokens_encoded", "tokens encoded", info.get("tokens_encoded", 0))
        yield CounterMetricFamily("tokpool_tokens_decoded", "tokens decoded", info.get("tokens_decoded", 0))
        slow = CounterMetricFamily("tokpool_slow_calls", "calls that ran transformers' own code", labels=["why"])
        for why, count in info.get("slow_calls", {}).items():
            slow.add_metric([why], count)
        yield slow


registry = CollectorRegistry()
registry.register(Counters())
app = FastAPI()
app.mount("/metrics", make_asgi_app(registry))


class Prompt(BaseModel):
    text: str
    max_length: PositiveInt | None = None


@app.post("/tokenize")
async def tokenize(prompt: Prompt) -> list[int]:
    try:
        return await tokenizer.encode(prompt.text, max_length=prompt.max_length)
    except (TypeError, ValueError, OverflowError) as error:
        raise HTTPException(422, str(error)) from None


@app.post("/count")
async def count(prompt: Prompt) -> int:
    return len(await tokenize(prompt))


@app.get("/health")
async def health() -> str:
    return "ok"
