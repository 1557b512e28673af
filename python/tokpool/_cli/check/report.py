"""One check of one model, as a report that JSON can hold."""

import dataclasses
import gc
import importlib.metadata
import platform
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psutil
from tqdm import tqdm

import tokpool
from tokpool import _info
from tokpool._cli.check import compare, samples
from tokpool._extras.chats.encoding import for_template
from tokpool._records.prompts import Chat, Prompt, text_of

# With these, a check ends within a minute however large the file is.
COMPARE_SECONDS = 20
RACE_SECONDS = 1.5
TIMED_CHARS = 500_000


@dataclasses.dataclass
class Tally:
    # Calls on which transformers gave a result, or tokpool differed.
    calls: int = 0
    # The calls that differ, with their input.
    differences: list[tuple[str, Prompt]] = dataclasses.field(default_factory=list)
    compared: int = 0
    # Why, for each prompt whose own call raises on both sides.
    raised: list[str] = dataclasses.field(default_factory=list)


def make_report(load: Callable[[], Any], own: Sequence[Prompt]) -> dict[str, Any]:
    with _progress("loading"):
        plain, plain_seconds, plain_mb = _cost(load)
        pooled, added_seconds, added_mb = _cost(lambda: tokpool.wrap(plain, strict=True))
    pad_token = plain.pad_token or plain.eos_token or plain.convert_ids_to_tokens(0)
    plain.pad_token = pooled.pad_token = pad_token

    own = [_for_template(pooled, prompt) if isinstance(prompt, Chat) else prompt for prompt in own]

    # Timed first, while tokpool's caches have not seen the text.
    with _progress("timing"):
        timed_own = _accepted(plain, _within(_spread(own), TIMED_CHARS))
        timed = timed_own or samples.ordinary(200)
        pooled_us, plain_us = (_microseconds(tokenizer, timed) for tokenizer in (pooled, plain))

    texts = samples.awkward([*plain.all_special_tokens[:8], *list(plain.get_added_vocab())[:8]])
    chats = [_one_turn(text) for text in texts[::10] if plain.chat_template]
    built_in = _compare(plain, pooled, [*texts, *chats], "comparing")
    of_file = _compare(plain, pooled, _spread(own), "comparing your prompts")
    found = built_in.differences + of_file.differences
    with _progress("racing"):
        text = samples.ordinary(1)[0] + "".join(plain.all_special_tokens[:1])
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
        "versions": _versions(),
        "path": info["path"],
        "reason": info["reason"],
        "native_templates": info["native_templates"],
        "not_native": _info.not_native(pooled),
        "calls_compared": built_in.calls + of_file.calls,
        "differences": len(found),
        "shortest_difference": compare.shortest(name, plain, pooled, prompt)._asdict() if found else None,
        "file_prompts_compared": of_file.compared,
        "file_prompts_raised": len(of_file.raised),
        "first_raised": next(iter(of_file.raised), None),
        "timed_on": "file" if timed_own else "built-in",
        "timed_kind": " or ".join(sorted({"text" if isinstance(prompt, str) else "chat" for prompt in timed})),
        "speedup": round(plain_us / pooled_us, 1),
        "transformers": side(races[1], plain_us, plain_seconds, plain_mb),
        "tokpool": side(races[0], pooled_us, plain_seconds + added_seconds, plain_mb + added_mb),
    }


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("transformers", "tokenizers", "jinja2")}
    return {"tokpool": tokpool.__version__, **libraries, "python": platform.python_version()}


def _progress(name: str, steps: Sequence[Prompt] | None = None) -> Any:
    """Shown on a terminal only."""
    hidden = not sys.stderr.isatty() or steps == []
    return tqdm(steps, name, bar_format=None if steps else "{desc}...", leave=False, disable=hidden)


def _for_template(pooled: Any, chat: Chat) -> Chat:
    return Chat(for_template(pooled, chat.messages, chat.options), chat.options)


def _one_turn(text: str) -> Chat:
    return Chat([{"role": "user", "content": text}], {"add_generation_prompt": True})


def _cost(make: Callable[[], Any]) -> tuple[Any, float, float]:
    memory, start = psutil.Process().memory_info().rss, time.perf_counter()
    made = make()
    seconds = time.perf_counter() - start
    gc.collect()
    return made, seconds, max(0, psutil.Process().memory_info().rss - memory) / 2**20


def _spread(own: Sequence[Prompt]) -> list[Prompt]:
    """In an order whose start samples the whole file."""
    return [prompt for start in range(64) for prompt in own[start::64]]


def _within(prompts: Iterable[Prompt], chars: int) -> Iterable[Prompt]:
    for prompt in filter(None, prompts):
        if chars <= 0:
            return
        yield prompt[:chars] if isinstance(prompt, str) else prompt
        chars -= len(str(prompt)) + 100


def _accepted(plain: Any, prompts: Iterable[Prompt]) -> list[Prompt]:
    outcomes = ((prompt, compare.outcome(compare.as_requested, plain, prompt)) for prompt in prompts)
    return [prompt for prompt, outcome in outcomes if not isinstance(outcome, BaseException)]


def _microseconds(tokenizer: Any, prompts: Sequence[Prompt]) -> float:
    # The first chat compiles the template.
    for first in ("ready", _one_turn("ready")):
        compare.outcome(compare.as_requested, tokenizer, first)
    gc.collect()
    start = time.perf_counter()
    for prompt in prompts:
        compare.outcome(compare.as_requested, tokenizer, prompt)
    return (time.perf_counter() - start) / len(prompts) * 1e6


def _compare(plain: Any, pooled: Any, todo: Sequence[Prompt], title: str) -> Tally:
    """Of as many prompts as there is time for."""
    tally, deadline = Tally(), time.monotonic() + COMPARE_SECONDS
    for prompt in _progress(title, todo):
        # The first is the prompt's own call.
        cases: list[tuple[str, compare.Call, Prompt]]
        cases = [(name, call, prompt) for name, call in compare.CHAT_CALLS.items() if isinstance(prompt, Chat)]
        cases += [(name, call, text_of(prompt)) for name, call in compare.TEXT_CALLS.items()]
        for index, (name, call, given) in enumerate(cases):
            if time.monotonic() > deadline:
                return tally
            want, got = (compare.outcome(call, tokenizer, given) for tokenizer in (plain, pooled))
            same = compare.agree(want, got)
            untested = same and isinstance(want, BaseException)
            tally.calls += not untested
            if not same:
                tally.differences.append((name, given))
            if index == 0 and untested:
                tally.raised.append(" ".join(f"{type(want).__name__}: {want}".split()))
            elif index == 0:
                tally.compared += 1
    return tally
