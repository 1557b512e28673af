"""Raises where a template leaves out or garbles a part of a message, which a model would be trained to do too."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tokpool._extras.chats.forms import Kind, form_of, kind_of
from tokpool._extras.chats.rendering import LEADING, Located, Renderer, unused_word, with_marks
from tokpool._extras.chats.replies import Span
from tokpool._records.messages import Message, function_of, parsed, text_of_part, texts_of, with_function

# By the index of each of the assistant's messages.
Replies = Mapping[int, list[Span]]
# A template may drop the reasoning that comes before these last characters of a reply.
_END = 64
_REASONING = ("thinking", "reasoning", "redacted_thinking")
_NO_TEXT = re.compile(r"^(role|name|type)$|(^|_)id$|reasoning|thinking")
_ROLES, _ASKING = (*LEADING, "user", "assistant", "tool", "ipython", "function"), ("user", "human")


def check(
    renderer: Renderer, messages: Sequence[Message], chat: Located, replies: Replies, find: Callable[..., Replies]
) -> None:
    """A text that stands as it is in its place is written. For any other, marks in it show whether it is."""
    doubtful = []
    for index in range(len(messages)):
        spans = replies.get(index) or [chat.stretches.get(index, (0, 0))[:2]]
        if index == 0 and messages[0].get("role") in LEADING:
            spans = [(0, len(chat.text))]
        _check_parts(renderer, messages, index, chat.text)
        _check_other_keys(renderer, messages, index, chat.text)
        _check_role(renderer, messages, index)
        if not _is_plainly_written(renderer, messages[index], "".join(chat.text[start:end] for start, end in spans)):
            doubtful.append(index)
    if doubtful:
        check_by_marks(renderer, messages, chat.text, doubtful, find)


def _is_plainly_written(renderer: Renderer, message: Message, written: str) -> bool:
    names = [str(function_of(call).get("name")) for call in message.get("tool_calls") or ()]
    has_calls = all(written.count(name) >= names.count(name) for name in names)
    start = -_END if message.get("role") == "assistant" else 0
    has_texts = all(text.strip()[start:] in written for text in texts_of(message))
    return has_calls and has_texts and form_of(renderer, kind_of(message)) is not None


def _check_parts(renderer: Renderer, messages: Sequence[Message], index: int, text: str) -> None:
    """Of what no form can mend."""
    message, content = messages[index], messages[index].get("content")
    for function in map(function_of, message.get("tool_calls") or ()):
        arguments, kind = function.get("arguments"), kind_of(message)
        if (
            isinstance(arguments, str)
            and arguments
            and not isinstance(parsed(arguments), dict)
            and form_of(renderer, kind)
        ):
            raise ValueError(
                f"the arguments of a tool call in message {index} are not a JSON object, and the template needs one"
            )
    parts = content if isinstance(content, list | tuple) else ()
    for part in (part for part in parts if text_of_part(part) is None):
        name = part.get("type") if isinstance(part, Mapping) else type(part).__name__
        if form_of(renderer, Kind(message.get("role"), "parts")) != ():
            raise ValueError(
                f"message {index} has a part of type {name!r} that is no text, and the template takes only text"
            )
        without = message | {"content": [each for each in parts if each is not part]}
        found = renderer.attempt([*messages[:index], without, *messages[index + 1 :]])
        if name == "text" or (name not in _REASONING and found and found.text == text):
            raise ValueError(f"the template leaves out a part of type {name!r} of message {index}")
    if not isinstance(content, str | list | tuple | None):
        found = renderer.attempt([*messages[:index], message | {"content": {}}, *messages[index + 1 :]])
        if content and found and found.text == text:
            raise ValueError(f"the template leaves out the content of message {index}")


def _check_other_keys(renderer: Renderer, messages: Sequence[Message], index: int, text: str) -> None:
    """A message with nothing in it may have its text under a key that the template does not read."""
    message = messages[index]
    if message.get("content") or message.get("tool_calls"):
        return
    for key, value in message.items():
        if value and isinstance(value, str | list | dict) and not _NO_TEXT.search(str(key)):
            without = {name: item for name, item in message.items() if name != key}
            found = renderer.attempt([*messages[:index], without, *messages[index + 1 :]])
            if found and found.text == text:
                raise ValueError(f"the template leaves out the {key!r} of message {index}, which has no 'content'")


def _check_role(renderer: Renderer, messages: Sequence[Message], index: int) -> None:
    """A reply under another name, such as "Assistant" or "model", would be written and not trained."""
    role, is_last = messages[index].get("role"), index + 1 == len(messages)
    if role in _ROLES or index == 0 or (is_last and renderer.options.get("add_generation_prompt")):
        return
    before, after = (str(messages[at % len(messages)].get("role")).lower() for at in (index - 1, index + 1))
    if before in (*_ASKING, "tool") and (is_last or after in _ASKING):
        raise ValueError(f"message {index} stands in a reply's place, and its role is {role!r} and not 'assistant'")


def check_by_marks(
    renderer: Renderer,
    messages: Sequence[Message],
    text: str,
    doubtful: Sequence[int],
    find: Callable[..., Replies] | None,
) -> None:
    """With `find`, a reply's marks must lie inside it."""
    word, marked, wanted = unused_word(text), list(messages), list[tuple[int, str, str, int]]()
    for index in doubtful:
        marked[index], marks = _marked(messages[index], f"{word}{index}")
        wanted += [(index, *mark) for mark in marks]
    if (chat := renderer.attempt(marked)) is None:
        raise ValueError(
            f"tokpool cannot see whether the template writes message {doubtful[0]}, since it raises on another text"
        )
    for index, what, mark, count in wanted:
        if chat.text.count(mark) < count:
            raise ValueError(
                f"the template leaves out {what} of message {index}, whose role is {messages[index].get('role')!r}"
            )
    replies = (
        find(marked, chat) if find and any(messages[index].get("role") == "assistant" for index in doubtful) else {}
    )
    for index, what, mark, _ in wanted:
        if index in replies and not any(mark in chat.text[start:end] for start, end in replies[index]):
            raise ValueError(f"the template writes {what} of message {index} apart from the rest of it")


def _marked(message: Message, word: str) -> tuple[Message, list[tuple[str, str, int]]]:
    """And for each mark: what it is in, the mark, and how many there are."""
    marks = []
    if count := sum(bool(text.strip()) for text in texts_of(message)):
        start = "" if message.get("role") == "assistant" else f"{word}a"
        message = with_marks(message, start, f"{word}z")
        marks += [("the text", mark, count) for mark in (start, f"{word}z") if mark]
    if calls := message.get("tool_calls"):
        message = message | {"tool_calls": list(_marked_calls(calls, word))}
        marks += [("a tool call", f"{word}c{number}z", 1) for number in range(len(calls))]
    return message, marks


def _marked_calls(calls: Sequence[Any], word: str) -> Iterator[Any]:
    for number, call in enumerate(calls):
        arguments, mark = function_of(call).get("arguments"), f"{word}c{number}z"
        if isinstance(arguments, str):
            yield with_function(call, arguments=f'{{"key": "{mark}"}}')
        else:
            key = next(iter(arguments), "key") if isinstance(arguments, Mapping) else "key"
            yield with_function(call, arguments={key: mark}) if function_of(call) else call
