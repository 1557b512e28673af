"""The same calls on tokpool and on transformers: alone, and from several threads."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from tokpool._records.prompts import Chat, Prompt

Call = Callable[[Any, Any], Any]

# Pairs stay short, since transformers builds every overflow window of a truncated pair.
TEXT_CALLS: dict[str, Call] = {
    "encode": lambda tok, text: tok.encode(text),
    "truncate": lambda tok, text: tok.encode(text, truncation=True, max_length=24),
    "split_special_tokens": lambda tok, text: tok.encode(text, split_special_tokens=True, add_special_tokens=False),
    "offsets": lambda tok, text: (dict(out := tok(text, return_offsets_mapping=True)), out.word_ids(), out.tokens()),
    "padded batch": lambda tok, text: dict(tok([text[:400], "a"], padding=True, padding_side="left")),
    "pair": lambda tok, text: dict(
        tok(text[:99], text[-99:], truncation=True, max_length=48, return_token_type_ids=True)
    ),
    "decode": lambda tok, text: (tok.decode(ids := tok.encode(text)), tok.decode(ids[1:], skip_special_tokens=True)),
}
CHAT_CALLS: dict[str, Call] = {
    "apply_chat_template": lambda tok, chat: tok.apply_chat_template(chat.messages, **chat.options),
}


def as_requested(tokenizer: Any, prompt: Prompt) -> Any:
    """The call that a server makes for this prompt."""
    return (TEXT_CALLS["encode"] if isinstance(prompt, str) else CHAT_CALLS["apply_chat_template"])(tokenizer, prompt)


class Difference(NamedTuple):
    call: str
    input: str | list[dict[str, Any]]
    options: dict[str, Any]
    transformers: str
    tokpool: str


def outcome(call: Call, tokenizer: Any, prompt: Prompt) -> Any:
    try:
        return call(tokenizer, prompt)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return error


def agree(want: Any, got: Any) -> bool:
    """Of two outcomes, the first of which is transformers'."""
    if isinstance(want, Exception):
        return isinstance(got, type(want))
    # Where transformers panics there is nothing to match.
    return isinstance(want, BaseException) or (not isinstance(got, BaseException) and bool(got == want))


def shortest(name: str, plain: Any, pooled: Any, prompt: Prompt, seconds: float = 5) -> Difference:
    """Drops ever smaller parts of `prompt` for as long as the difference stays."""
    call, deadline = (TEXT_CALLS | CHAT_CALLS)[name], time.monotonic() + seconds

    def shrink(whole: Any, shows: Callable[[Any], bool]) -> Any:
        size = max(1, len(whole) // 2)
        while size:
            start, before = 0, len(whole)
            while start < len(whole) and time.monotonic() < deadline:
                if shows(smaller := whole[:start] + whole[start + size :]):
                    whole = smaller
                else:
                    start += size
            size = size if size == 1 and len(whole) < before else size // 2
        return whole

    def differs(smaller: Prompt) -> bool:
        return not agree(outcome(call, plain, smaller), outcome(call, pooled, smaller))

    def results(least: Prompt) -> list[str]:
        return [repr(outcome(call, tokenizer, least)) for tokenizer in (plain, pooled)]

    if isinstance(prompt, str):
        text = shrink(prompt, differs)
        return Difference(name, text, {}, *results(text))
    options = prompt.options
    messages = shrink(prompt.messages, lambda fewer: differs(Chat(fewer, options)))
    for index, message in enumerate(messages):
        if isinstance(message.get("content"), str):

            def edited(text: str, index: int = index, chat: Any = messages) -> Any:
                return [*chat[:index], chat[index] | {"content": text}, *chat[index + 1 :]]

            messages = edited(shrink(message["content"], lambda text: differs(Chat(edited(text), options))))
    return Difference(name, messages, options, *results(Chat(messages, options)))


def race(tokenizer: Any, reference: Any, text: str, seconds: float) -> Counter[str]:
    """Threads make calls with different options at once. Each result is held against a lone call's."""
    calls = [TEXT_CALLS[name] for name in ("encode", "truncate", "split_special_tokens", "padded batch")]
    lanes = [
        (call, want, Counter[str]())
        for call in calls * 2
        if not isinstance(want := outcome(call, reference, text), BaseException)
    ]
    end = time.monotonic() + seconds

    def run(call: Call, want: Any, tally: Counter[str]) -> None:
        while not tally or time.monotonic() < end:
            got = outcome(call, tokenizer, text)
            tally["exceptions" if isinstance(got, BaseException) else "right" if got == want else "wrong"] += 1

    threads, interval = [threading.Thread(target=run, args=lane) for lane in lanes], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    return sum((tally for _, _, tally in lanes), Counter[str]())
