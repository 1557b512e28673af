"""One check of one model, as a report that JSON can hold."""

import contextlib
import gc
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psutil
from tqdm import tqdm

import tokpool
from tokpool._cli import compare, prompts
from tokpool._cli.prompts import Prompt

# With these, a check ends within a minute however large the file is.
COMPARE_SECONDS = 20
RACE_SECONDS = 1.5
TIMED_CHARS = 500_000


def check(load: Callable[[], Any], own: Sequence[Prompt]) -> dict[str, Any]:
    # Not in a log, where an error should stand alone.
    with _step("loading", disable=not sys.stderr.isatty()):
        plain, plain_seconds, plain_mb = _cost(load)
        pooled, added_seconds, added_mb = _cost(lambda: tokpool.wrap(plain, strict=True))
    pad_token = plain.pad_token or plain.eos_token or plain.convert_ids_to_tokens(0)
    plain.pad_token = pooled.pad_token = pad_token

    # Timed first, while tokpool's caches have not seen the text.
    texts = [text for text in (_as_text(prompt) for prompt in _spread(own)) if text]
    timed = list(_within(texts, TIMED_CHARS)) or prompts.ordinary(200)
    with _step("timing"):
        pooled_us, plain_us = (_microseconds(tokenizer, timed) for tokenizer in (pooled, plain))

    built_in = prompts.awkward([*plain.all_special_tokens[:8], *list(plain.get_added_vocab())[:8]])
    chats: list[Prompt] = [[{"role": "user", "content": text}] for text in built_in[::10] if plain.chat_template]
    calls, found, _ = _compare(plain, pooled, [*built_in, *chats], "comparing")
    own_calls, own_found, own_compared = _compare(plain, pooled, _spread(own), "comparing your prompts")
    found += own_found
    with _step("racing"):
        text = prompts.ordinary(1)[0] + "".join(plain.all_special_tokens[:1])
        races = [compare.race(tokenizer, plain, text, RACE_SECONDS) for tokenizer in (pooled, plain)]

    def side(race: Any, us: float, seconds: float, mb: float) -> dict[str, Any]:
        return {
            "concurrent_calls": race.total(),
            "wrong_results": race["wrong"],
            "exceptions": race["exceptions"],
            "microseconds_a_prompt": round(us, 1),
            "load_seconds": round(seconds, 2),
            "memory_mb": round(mb),
        }

    info = tokpool.info(pooled)
    name, prompt = min(found, key=lambda pair: len(str(pair[1])), default=("", ""))
    return {
        "ok": not found and races[0].total() == races[0]["right"],
        "path": info["path"],
        "reason": info["reason"],
        "calls_compared": calls + own_calls,
        "differences": len(found),
        "shortest_difference": compare.shortest(name, plain, pooled, prompt)._asdict() if found else None,
        "file_prompts": len(own),
        "file_prompts_compared": own_compared,
        "timed_on": "file" if texts else "built-in",
        "speedup": round(plain_us / pooled_us, 1),
        "transformers": side(races[1], plain_us, plain_seconds, plain_mb),
        "tokpool": side(races[0], pooled_us, plain_seconds + added_seconds, plain_mb + added_mb),
    }


def _step(name: str, disable: bool = False) -> contextlib.AbstractContextManager[Any]:
    return tqdm(desc=name, bar_format="{desc}...", leave=False, disable=disable)  # type: ignore[no-any-return]


def _cost(make: Callable[[], Any]) -> tuple[Any, float, float]:
    memory, start = psutil.Process().memory_info().rss, time.perf_counter()
    made = make()
    seconds = time.perf_counter() - start
    gc.collect()
    return made, seconds, max(0, psutil.Process().memory_info().rss - memory) / 2**20


def _spread(own: Sequence[Prompt]) -> list[Prompt]:
    """In an order whose start samples the whole file."""
    return [prompt for start in range(64) for prompt in own[start::64]]


def _within(texts: Iterable[str], chars: int) -> Iterable[str]:
    for text in texts:
        if chars <= 0:
            return
        yield text[:chars]
        chars -= len(text) + 100


def _as_text(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    contents = (message.get("content") for message in prompt)
    parts = (part for content in contents for part in (content if isinstance(content, list) else [content]))
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def _microseconds(tokenizer: Any, texts: Sequence[str]) -> float:
    tokenizer.encode("ready")
    gc.collect()
    start = time.perf_counter()
    for text in texts:
        tokenizer.encode(text)
    return (time.perf_counter() - start) / len(texts) * 1e6


def _compare(plain: Any, pooled: Any, todo: Sequence[Prompt], name: str) -> tuple[int, list[tuple[str, Prompt]], int]:
    """The number of calls, those that differ with their input, and the number of prompts there was time for."""
    count, found, done, deadline = 0, list[tuple[str, Prompt]](), 0, time.monotonic() + COMPARE_SECONDS
    for prompt in tqdm(todo, desc=name, leave=False, disable=not todo):
        cases: list[tuple[str, compare.Call, Prompt]]
        cases = [(name, call, _as_text(prompt)) for name, call in compare.TEXT_CALLS.items()]
        if not isinstance(prompt, str) and plain.chat_template:
            cases += [(name, call, prompt) for name, call in compare.CHAT_CALLS.items()]
        for name, call, given in cases:
            if time.monotonic() > deadline:
                return count, found, done
            count += 1
            if compare.differs(call, plain, pooled, given):
                found.append((name, given))
        done += 1
    return count, found, done
