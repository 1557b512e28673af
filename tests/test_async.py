"""`AsyncTokenizer`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokpool
import zoo
from same import is_qualified

LARGE = zoo.TEXT * 200
CHAT = [{"role": "user", "content": "hello"}]


class Counting(ThreadPoolExecutor):
    submitted = 0

    def submit(self, *args, **kwargs):
        self.submitted += 1
        return super().submit(*args, **kwargs)


@pytest.mark.parametrize(
    ("method", "argument", "kwargs", "leaves"),
    [
        ("__call__", "hello", {"truncation": True, "max_length": 4}, False),
        ("__call__", ["a"] * 5000, {}, True),
        ("__call__", "a", {"padding": "max_length", "max_length": 100_000}, True),
        ("__call__", ["a", "b c"], {"padding": True}, False),
        ("__call__", ["a " * 500, *[""] * 100], {"padding": True}, True),
        ("__call__", None, {"text_target": ["a"] * 99, "padding": "max_length", "max_length": 999}, True),
        ("decode", range(9000), {}, True),
        ("encode", zoo.TEXT, {}, False),
        ("encode", LARGE, {}, True),
        ("decode", [5] * 500, {}, False),
        ("decode", [5] * 50_000, {}, True),
        ("batch_decode", [[5, 6]] * 4, {}, False),
        ("batch_decode", [[5] * 1000] * 50, {}, True),
        ("apply_chat_template", CHAT, {}, False),
        ("apply_chat_template", [{"role": "user", "content": LARGE}], {}, True),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_only_large_calls_leave_the_loop(method, argument, kwargs, leaves):
    reference, tok = zoo.pair("smollm2")
    leaves = leaves or ("decode" in method and not is_qualified("decoding"))
    with Counting(1) as executor:
        got = asyncio.run(getattr(tokpool.AsyncTokenizer(tok, executor), method)(argument, **kwargs))
    assert (got, executor.submitted) == (getattr(reference, method)(argument, **kwargs), leaves)


def test_cancelling_and_errors_leave_it_usable():
    reference, tok = zoo.pair("smollm2")

    async def main(executor):
        awaitable, gate = tokpool.AsyncTokenizer(tok, executor), threading.Event()
        executor.submit(gate.wait)
        tasks = [asyncio.create_task(awaitable.encode(LARGE)) for _ in range(6)]
        await asyncio.sleep(0)
        for task in tasks[::2]:
            task.cancel()
        gate.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        with pytest.raises(TypeError, match="surrogate"):
            await awaitable.encode(LARGE + "\ud800")
        return results

    with ThreadPoolExecutor(1) as executor:
        results = asyncio.run(main(executor))
    assert all(isinstance(result, asyncio.CancelledError) for result in results[::2])
    assert results[1::2] == [reference.encode(LARGE)] * 3
