"""`encode_chat`: a chat's ids within a budget, and which of them are the assistant's."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tokpool import _native
from tokpool._errors import prefix
from tokpool._extras import replies
from tokpool._extras.encoded_chat import EncodedChat
from tokpool._extras.replies import Span, field
from tokpool._extras.truncating import checked_budget
from tokpool._state import is_pooled
from tokpool._templates import sanitizing, template

_NOT_FOR_RENDERING = (
    *("tokenize", "padding", "truncation", "max_length", "return_tensors", "return_dict"),
    *("return_assistant_tokens_mask", "tokenizer_kwargs"),
)
_LEADING = ("system", "developer")


def encode_chat(tokenizer: Any, messages: Any, options: dict[str, Any]) -> EncodedChat:
    options = dict(options)
    max_tokens = options.pop("max_tokens", None)
    if refused := [name for name in _NOT_FOR_RENDERING if name in options]:
        raise TypeError(f"encode_chat() takes no {refused[0]!r}; use max_tokens, or apply_chat_template")
    if isinstance(messages, str | bytes | dict) or not isinstance(messages, Iterable):
        raise TypeError(f"messages must be a list of messages, not {type(messages).__name__}")
    if not isinstance(messages, list | tuple | np.ndarray):
        messages = list(messages)
    if len(messages) == 0:
        raise ValueError("messages is empty")
    if isinstance(messages[0], list | tuple):
        raise TypeError("encode_chat() takes one conversation, and messages holds several")
    encode = functools.partial(_encode, tokenizer, options)
    return (
        encode(list(messages)) if max_tokens is None else _longest_within(encode, messages, checked_budget(max_tokens))
    )


def _longest_within(encode: Callable[[list[Any]], EncodedChat], messages: Any, max_tokens: int) -> EncodedChat:
    """It doubles the number of turns and then halves the gap, so older messages are never even read."""
    leading = list(itertools.takewhile(lambda message: field(message, "role") in _LEADING, messages))
    earlier = (at for at in range(len(messages) - 1, len(leading) - 1, -1) if field(messages[at], "role") == "user")
    starts = [next(earlier, len(leading))]

    def with_turns(count: int) -> EncodedChat:
        return encode([*leading, *messages[starts[count - 1] :]])

    best, fitting, exceeding = with_turns(1), 1, None
    if len(best.ids) > max_tokens:
        raise ValueError(
            f"the last turn alone takes {len(best.ids)} tokens with the system messages and tools, "
            f"and max_tokens is {max_tokens}"
        )
    while True:
        if exceeding is None:
            starts += itertools.islice(earlier, fitting)
        count = len(starts) if exceeding is None else (fitting + exceeding) // 2
        if count == fitting:
            return best
        if len((tried := with_turns(count)).ids) <= max_tokens:
            best, fitting = tried, count
        else:
            exceeding = count


def _encode(tokenizer: Any, options: dict[str, Any], messages: list[Any]) -> EncodedChat:
    with template.recording() as renders:
        ids = tokenizer.apply_chat_template(messages, tokenize=True, return_dict=False, **options)
    if not renders or len(renders[-1].messages) != len(messages):
        own = template.copied(messages)
        return EncodedChat(ids, messages, functools.partial(_of_public_renders, tokenizer, options, own, ids.copy()))
    return EncodedChat(ids, messages, functools.partial(_of_native_render, tokenizer, options, renders[-1], ids.copy()))


def _of_native_render(tokenizer: Any, options: dict[str, Any], first: template.Record, ids: list[int]) -> list[Span]:
    whole = first.again(first.messages, first.variables.get("add_generation_prompt"))
    if whole is None or whole[0] != first.text:
        raise ValueError("the messages or tools were changed before the replies were read")

    def render(messages: Sequence[Any], prompt: bool) -> tuple[str, template.Stretches] | None:
        is_whole = len(messages) == len(first.messages) and messages[-1] is first.messages[-1]
        return (
            whole
            if is_whole and prompt == first.variables.get("add_generation_prompt")
            else first.again(messages, prompt)
        )

    text, spans = first.text, replies.find(first.messages, *whole, render)
    if options.get("continue_final_message"):
        text = template.without_continuation(text)
        spans = [(min(start, len(text)), min(end, len(text))) for start, end in spans]
    return _in_tokens(tokenizer, text, ids, spans)


def _of_public_renders(tokenizer: Any, options: dict[str, Any], messages: list[Any], ids: list[int]) -> list[Span]:
    options = {name: value for name, value in options.items() if name != "sanitize_control_tokens"}

    def render(some: Sequence[Any], prompt: bool) -> tuple[str, template.Stretches] | None:
        given = options | {"add_generation_prompt": prompt, "continue_final_message": False}
        try:
            return tokenizer.apply_chat_template(some, tokenize=False, **given), {}
        except Exception:  # a template may raise anything
            return None

    text = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    try:
        spans = replies.find(messages, text, {}, render)
    except ValueError as error:
        if tokenizer.chat_template is None and "chat_template" not in options:
            prefix(error, "this kind of tokenizer writes chats with code of its own, in the place of a template")
        raise
    return _in_tokens(tokenizer, text, ids, spans)


def _in_tokens(tokenizer: Any, text: str, ids: list[int], spans: list[Span]) -> list[Span]:
    """A token that lies partly in a reply counts to it."""
    if not spans:
        return []
    marks = sorted(
        match.start() for marker in sanitizing.markers() if marker in text for match in re.finditer(marker, text)
    )
    if is_pooled(tokenizer) and (found := _by_engine(tokenizer, text, ids, spans, marks)) is not None:
        return found

    def encode(text: str) -> Any:
        return tokenizer(text, add_special_tokens=False, **{"sanitize_control_tokens": True} if marks else {})[
            "input_ids"
        ]

    if encode(text) != ids:
        raise ValueError("the ids are not those of the template's text, so this tokenizer changes one or the other")
    return [(_shared(encode(text[:start]), ids), _covering(encode(text[:end]), ids)) for start, end in spans]


def _by_engine(tokenizer: Any, text: str, ids: list[int], spans: list[Span], marks: list[int]) -> list[Span] | None:
    """`marks` are the places of what sanitizing has put around control tokens, and takes out again."""
    engine = _native.plan(tokenizer).engine
    if (found := engine.token_spans(text, ids, spans)) is not None:
        return found
    if marks:
        bare = text.translate(dict.fromkeys(map(ord, sanitizing.markers())))
        moved = [
            (start - bisect.bisect_left(marks, start), end - bisect.bisect_left(marks, end)) for start, end in spans
        ]
        return engine.token_spans(bare, ids, moved)
    whole = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return list(_by_offsets(text, whole["offset_mapping"], spans)) if whole["input_ids"] == ids else None


def _by_offsets(text: str, offsets: list[Span], spans: list[Span]) -> Iterator[Span]:
    starts = [start for start, _ in offsets]
    for start, end in spans:
        first = bisect.bisect_left(starts, start)
        # A role's marker may take the white space after it, and is no part of the reply for that.
        straddles = first > 0 and text[start : min(end, offsets[first - 1][1])].strip()
        yield first - bool(straddles), bisect.bisect_left(starts, end)


def _covering(start: list[int], ids: list[int]) -> int:
    """How many of `ids` it takes to cover the text of which `start` are the ids."""
    shared = _shared(start, ids)
    return min(shared + (shared < len(start)), len(ids))


def _shared(first: list[int], second: list[int]) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(int.__eq__, first, second)))
