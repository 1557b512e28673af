"""Coding agents' requests: many conversations, each of which sends its whole history with one more tool call.

It gives the median milliseconds of CPU for a request, rendered and then encoded as vLLM does it, with a scope for each
conversation. It needs `pip install fastokens`. With `--vllm` it measures `vllm serve` instead, as `vllm_serve.py` does.
"""

import argparse
import contextlib
import importlib
import json
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
import tokpool
import vllm_serve

TEMPLATE = """{% for tool in tools %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content | trim }}</think>{% endif %}{{ message.content }}
{%- for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""
WARM_UP = 2


def history(body: str, number: int, steps: int) -> list[dict[str, Any]]:
    """Every other one holds an emoji, so that Python takes four bytes for each of its characters."""
    rng = random.Random(number)

    def passage(*sizes: int) -> str:
        return body[(start := rng.randrange(len(body) - max(sizes))) : start + rng.choice(sizes)]

    messages: list[dict[str, Any]] = [{"role": "system", "content": body[:8000]}]
    messages.append({"role": "user", "content": passage(500) + "🛳" * (number % 2)})
    for step in range(steps):
        call = {"id": str(step), "type": "function", "function": {"name": "find_1", "arguments": {"key": passage(200)}}}
        reply = {"role": "assistant", "content": passage(100), "reasoning_content": passage(400), "tool_calls": [call]}
        messages += [reply, {"role": "tool", "content": passage(300, 1000, 2500, 6000), "tool_call_id": str(step)}]
    return messages


def requests(body: str, count: int, steps: int, rounds: int) -> Iterator[tuple[bool, str, Any]]:
    """Whether each is timed, its conversation's name and its messages, which are parsed anew as in a server."""
    histories = [history(body, number, steps + WARM_UP + rounds) for number in range(count)]
    for more in range(WARM_UP + rounds):
        for number, messages in enumerate(histories):
            yield more >= WARM_UP, str(number), json.loads(json.dumps(messages[: 2 + 2 * (steps + more)]))


def timed(call: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    start = time.process_time()
    return call(*args, **kwargs), (time.process_time() - start) * 1e3


def alone(model: str, template: str, body: str) -> None:
    plain, rows = common.load_plain(model), []
    rendering = {"chat_template": template, "tools": vllm_serve.TOOLS, "add_generation_prompt": True, "tokenize": False}
    encoding = {"add_special_tokens": False, "truncation": True, "max_length": 2**21}
    with tempfile.NamedTemporaryFile() as file:
        plain.backend_tokenizer.save(file.name)
        peer = importlib.import_module("fastokens").Tokenizer.from_file(file.name)
    for count, steps, is_scoped in [
        (8, 130, True),
        (100, 130, True),
        (200, 130, True),
        (8, 130, False),
        (2, 1400, True),
    ]:
        tok, figures = tokpool.wrap(common.load_plain(model)), []
        for is_timed, name, messages in requests(body, count, steps, 1 + 32 // count):
            with tokpool.cache_scope(name) if is_scoped else contextlib.nullcontext():
                text, render = timed(tok.apply_chat_template, messages, **rendering)
                ids, encode = timed(lambda tok, text: tok(text, **encoding)["input_ids"], tok, text)
            by_jinja, jinja = timed(plain.apply_chat_template, messages, **rendering)
            by_peer, fastokens = timed(lambda text: peer.encode(text).ids, by_jinja)
            assert (text, ids) == (by_jinja, by_peer)
            figures += [(len(ids), render, jinja, encode, fastokens)] * is_timed
        tokens, *times = map(statistics.median, zip(*figures, strict=True))
        kept = tokpool.info(tok).get("chat_cache_bytes", 0) >> 20
        rows.append([count, f"{tokens:,.0f}", "yes" if is_scoped else "no", *times, kept])
    names = ["Conversations", "Tokens", "Scopes", "Rendering", "Jinja2", "Encoding", "fastokens", "Cache, MB"]
    common.print_table(names, rows)
    print(f"transformers encodes the last one in {timed(plain, text, **encoding)[1]:,.0f} ms.")


def served(model: str, template: str, body: str, mode: str) -> tuple[float, list[Any]]:
    """The mean, and the answers."""
    os.environ["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"
    flags = ["--max-model-len", "200000", "--max-num-batched-tokens", "200000", "--chat-template", template]
    options = {"model": model, "max_tokens": 1, "tools": vllm_serve.TOOLS, "tool_choice": "none"}
    with vllm_serve.started(model, mode, *flags, "--enable-prefix-caching") as server:
        spent, answers = [], []
        for is_timed, name, messages in requests(body, 8, 130, 4):
            for call in (call for message in messages for call in message.get("tool_calls", ())):
                call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
            before = vllm_serve.cpu_seconds(server)
            answers.append(server.post(vllm_serve.PATH, options | {"messages": messages, "cache_salt": name})["usage"])
            spent += [vllm_serve.cpu_seconds(server) - before] * is_timed
    return statistics.mean(spent) * 1e3, [usage["prompt_tokens"] for usage in answers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=common.MODEL)
    parser.add_argument("--template", type=Path, help="a Jinja file that writes tool calls")
    parser.add_argument("--text", help="a UTF-8 file of some megabytes to cut the messages from")
    parser.add_argument("--vllm", action="store_true")
    args = parser.parse_args()
    given = args.model, args.template.read_text("utf-8") if args.template else TEMPLATE, common.text(args.text)
    if not args.vllm:
        return alone(*given)
    found = {mode: served(*given, mode) for mode in ("auto", "tokpool", "rust")}
    rows = [(mode, spent, f"{statistics.median(tokens):,.0f}") for mode, (spent, tokens) in found.items()]
    common.print_table(["Front end", "CPU ms", "Tokens"], rows)
    assert found["auto"][1] == found["tokpool"][1]


if __name__ == "__main__":
    main()
