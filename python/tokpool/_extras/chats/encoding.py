"""A chat's ids within a budget, and which of them are the assistant's."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokpool._extras.chats import forms, losses, replies
from tokpool._extras.chats.rendering import LEADING, Located, Renderer, TextEncoder
from tokpool._extras.chats.result import EncodedChat, Found, undetermined
from tokpool._extras.chats.tokens import in_tokens
from tokpool._extras.truncating import checked_budget
from tokpool._native import Trace, copy_containers
from tokpool._records.messages import Message, role_of
from tokpool._templates import sanitizing

_NOT_FOR_RENDERING = (
    *("tokenize", "padding", "truncation", "max_length", "return_tensors", "return_dict"),
    *("return_assistant_tokens_mask", "tokenizer_kwargs"),
)


class _Encoded(NamedTuple):
    messages: list[Message]
    # A list, or in a column an array.
    ids: Any
    trace: Trace | None


def encode_chat(tokenizer: Any, messages: Any, options: dict[str, Any]) -> EncodedChat:
    """Programs edit the ids, the chat and the tools before they read the replies, which are found from copies."""
    renderer, [(messages, ids, trace)] = _encode_within_budget(tokenizer, [messages], copy_containers(options))
    shown = list(map(dict.copy, messages))
    return EncodedChat(ids, shown, functools.partial(_find, renderer, copy_containers(shown), ids.copy(), trace))


def encode_chats(
    tokenizer: Any, chats: Sequence[Any], options: dict[str, Any], encode_texts: TextEncoder | None
) -> list[tuple[Any, list[replies.Span], Message]]:
    """Of each: its ids, the stretches of them that are trained, and its last message."""
    renderer, encoded = _encode_within_budget(tokenizer, chats, options, encode_texts)
    try:
        return [(ids, _find(renderer, messages, ids, trace).trained, messages[-1]) for messages, ids, trace in encoded]
    except ValueError as error:
        raise undetermined(str(error)) from None


def _encode_within_budget(
    tokenizer: Any, chats: Sequence[Any], options: dict[str, Any], encode_texts: TextEncoder | None = None
) -> tuple[Renderer, list[_Encoded]]:
    options = dict(options)
    max_tokens = options.pop("max_tokens", None)
    if refused := [name for name in _NOT_FOR_RENDERING if name in options]:
        raise TypeError(f"encode_chat() takes no {refused[0]!r}; use max_tokens, or apply_chat_template")
    renderer, chats = Renderer(tokenizer, options), list(map(_checked, chats))
    if max_tokens is None:
        return renderer, _encode(renderer, chats, encode_texts)
    budget = checked_budget(max_tokens)
    return renderer, [_longest_within(renderer, messages, budget) for messages in chats]


def for_template(tokenizer: Any, messages: Any, options: dict[str, Any]) -> list[Message]:
    """The messages as `encode_chat` would render them."""
    return forms.fitted(Renderer(tokenizer, options), messages)


def is_an_open_reply(tokenizer: Any, last: Message, options: dict[str, Any]) -> bool:
    """Whether a chat's last message is trained, and has no token at which to stop."""
    is_finished = not (options.get("add_generation_prompt") or options.get("continue_final_message"))
    is_trained = last.get("role") == "assistant" and last.get("weight") != 0
    if not (is_trained and is_finished):
        return False
    rendering = {name: value for name, value in options.items() if name != "max_tokens"}
    return not replies.plain_reply(Renderer(tokenizer, rendering)).is_closed


def _checked(messages: Any) -> Sequence[Any]:
    if type(messages) is not list:
        if isinstance(messages, str | bytes | dict) or not isinstance(messages, Iterable):
            raise TypeError(f"messages must be a list of messages, not {type(messages).__name__}")
        messages = messages if isinstance(messages, tuple | np.ndarray) else list(messages)
    if len(messages) == 0:
        raise ValueError("messages is empty")
    if isinstance(messages[0], list | tuple):
        raise TypeError("encode_chat() takes one conversation, and messages holds several")
    checked: Sequence[Any] = messages
    return checked


def _longest_within(renderer: Renderer, messages: Sequence[Any], max_tokens: int) -> _Encoded:
    """It doubles the number of turns and then halves the gap, so older messages are never even read."""
    leading = list(itertools.takewhile(lambda message: role_of(message) in LEADING, messages))
    users = (at for at in range(len(messages) - 1, len(leading), -1) if role_of(messages[at]) == "user")
    # The whole chat is the longest ending, whatever it starts with.
    earlier = itertools.chain(users, [len(leading)])
    starts = [next(earlier)]

    def with_turns(count: int) -> _Encoded:
        return _encode(renderer, [[*leading, *messages[starts[count - 1] :]]])[0]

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


def _encode(
    renderer: Renderer, chats: Sequence[Sequence[Any]], encode_texts: TextEncoder | None = None
) -> list[_Encoded]:
    fitted = [forms.fitted(renderer, messages) for messages in chats]
    return list(map(_Encoded, fitted, *renderer.encode(fitted, encode_texts)))


def _find(renderer: Renderer, messages: list[Message], ids: list[int], trace: Trace | None) -> Found:
    continuing = renderer.options.get("continue_final_message")
    if trace is None or continuing or sanitizing.has_marks(trace.text):
        return _find_in(renderer, messages, ids, renderer.text(messages))
    layout = trace.shape and replies.layout_of(renderer, messages, trace.shape)
    if layout and (places := trace.replies(layout, ids, renderer.tokenizer._tokpool_spelling(ids))) is not None:
        return Found(places, places)
    return _find_in(renderer, messages, ids, Located(trace.text, trace.stretches()))


def _find_in(renderer: Renderer, messages: list[Message], ids: list[int], chat: Located) -> Found:
    continuing = renderer.options.get("continue_final_message")
    try:
        found = replies.find(renderer, messages, chat)
    except ValueError:
        # A message that is left out is the likelier cause, and the plainer one.
        losses.check_by_marks(renderer, messages, chat.text, range(len(messages)), None)
        raise
    losses.check(renderer, messages, chat, found, functools.partial(replies.find, renderer))

    text, spans = chat.text, [span for each in found.values() for span in each]
    if continuing:
        text = renderer.text(messages, continue_final_message=continuing).text
        if not chat.text.startswith(text):
            raise ValueError("the template writes the chat otherwise when its last message is continued")
        spans = [(min(start, len(text)), min(end, len(text))) for start, end in spans]
        if len(messages) - 1 in found:
            spans[-1] = spans[-1][0], len(text)

    return _by_weight(messages, found, iter(in_tokens(renderer.tokenizer, text, ids, spans)))


def _by_weight(messages: list[Message], found: losses.Replies, places: Iterator[replies.Span]) -> Found:
    """`places` are the stretches of `found`, in ids."""
    result = Found([], [])
    for index, spans in found.items():
        own, weight = list(itertools.islice(places, len(spans))), messages[index].get("weight")
        if weight not in (None, 0, 1):
            raise ValueError(f"the weight of message {index} is {weight!r}, and a mask can only have 0 or 1")
        result.replies.append(own[0])
        result.trained.extend(own if weight != 0 else ())
    return result
