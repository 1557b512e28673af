"""Renders chats with one tokenizer and one set of options, and says where in the text each message lies."""

import functools
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from tokpool import _native
from tokpool._records.messages import Message, text_of_part, texts_of
from tokpool._state import is_pooled
from tokpool._templates import template

_T = TypeVar("_T")
# A quicker way to the ids of many texts, without special tokens.
TextEncoder = Callable[[list[str]], list[Any]]
# By message: where the loop's turn for it starts and ends, and where it ends or another message's begins inside it.
Stretches = dict[int, tuple[int, int, int]]

LEADING = ("system", "developer")
# Probes have this in the place of a chat's own tools, so that what they show holds for every chat.
PROBE_FUNCTION = "probe_function"
_PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOLS = [
    {"type": "function", "function": {"name": PROBE_FUNCTION, "description": "A probe.", "parameters": _PARAMETERS}}
]
_NOT_FOR_PROBES = ("sanitize_control_tokens", "continue_final_message")
_MOST_KEPT = 1024


class Located(NamedTuple):
    text: str
    # Empty if they are not known.
    stretches: Stretches


class Renderer:
    def __init__(self, tokenizer: Any, options: dict[str, Any]) -> None:
        # Some classes add a generation prompt unless they are told not to.
        self.tokenizer, self.options = tokenizer, {"add_generation_prompt": False} | options
        self._template = tokenizer.chat_template
        plain = {name: bool(value) if name in ("tools", "documents") else value for name, value in options.items()}
        key = "chats", plain.pop("chat_template", None), _hashable(self._template), repr(plain)
        self._kept: dict[Hashable, Any] = _kept_in(tokenizer._tokpool_memo(), key, dict)

    def kept(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What probes have shown of this template. It must follow from the key, whichever chat asked first."""
        found: _T = self._kept[key] if key in self._kept else _kept_in(self._kept, key, make)
        return found

    def encode(
        self, chats: list[list[Message]], encode_texts: TextEncoder | None
    ) -> tuple[list[Any], Sequence[_native.Trace | None]]:
        """The ids of each, and its trace if it has one."""
        with template.tracing() as traces:
            if encode_texts and self._ids_are_those_of_the_text():
                rows = encode_texts(self.tokenizer.apply_chat_template(chats, tokenize=False, **self.options))
            else:
                rows = self.tokenizer._tokpool_chats(chats, self.options)
        if len(traces) != len(chats):
            return rows, [None] * len(rows)
        # A subclass may have added or dropped messages.
        return rows, [trace if trace.messages == len(chat) else None for chat, trace in zip(chats, traces, strict=True)]

    def _ids_are_those_of_the_text(self) -> bool:
        tokenizer = self.tokenizer
        if self.options.get("sanitize_control_tokens") or getattr(tokenizer, "sanitize_control_tokens", False):
            return False
        return is_pooled(tokenizer) and not _native.plan(tokenizer).code_check.why_unknown("apply_chat_template")

    def text(self, messages: Sequence[Message], **changes: Any) -> Located:
        """With no sanitizing, and no message continued unless `changes` say so."""
        options = {name: value for name, value in self.options.items() if name not in _NOT_FOR_PROBES} | changes
        if self.tokenizer.chat_template is not self._template and not options.get("chat_template"):
            raise ValueError("the tokenizer's template was changed before they were read")
        with template.tracing() as traces:
            text = self.tokenizer._tokpool_chat_text(list(messages), options)
        is_traced = len(traces) == 1 and traces[0].messages == len(messages) and traces[0].text == text
        return Located(text, traces[0].stretches() if is_traced else {})

    def attempt(self, messages: Sequence[Message], **changes: Any) -> Located | None:
        try:
            return self.text(messages, **changes)
        except Exception:  # a template may raise anything
            return None

    @functools.cached_property
    def for_probes(self) -> "Renderer":
        return Renderer(self.tokenizer, self.options | {"tools": _TOOLS}) if self.options.get("tools") else self

    def by_marks(self, messages: Sequence[Message], text: str, **changes: Any) -> Stretches:
        """Where no loop shows the messages, marks at the ends of the others' texts do, if they change no more.

        A reply's stretch is then all that lies between its neighbours' texts.
        """
        mark, roles = unused_word(text), [*(message.get("role") for message in messages), None]
        marked = list(messages)
        for index, role in enumerate(roles[:-1]):
            # Templates look into a reply and into the first system message, so those get no marks that they can spare.
            is_spared = role == "assistant" or (index == 0 and role in LEADING and roles[1] != "assistant")
            if not is_spared:
                marked[index] = with_marks(messages[index], f"{mark}{index}a", f"{mark}{index}z")
        pieces = re.split(rf"{mark}(\d+[az])", (self.attempt(marked, **changes) or Located("", {})).text)
        if "".join(pieces[::2]) != text:
            return {}
        places, place = dict[str, list[int]](), 0
        for piece, name in zip(pieces[::2], pieces[1::2], strict=False):
            places.setdefault(name, []).append(place := place + len(piece))

        stretches = {}
        for index, role in enumerate(roles[:-1]):
            starts, ends = places.get(f"{index}a"), places.get(f"{index}z")
            if role == "assistant":
                starts = places.get(f"{index - 1}z", [])[-1:] if index else [0]
                ends = places.get(f"{index + 1}a", [])[:1] if roles[index + 1] else [len(text)]
            if starts and ends and starts[0] <= ends[-1]:
                stretches[index] = starts[0], ends[-1], ends[-1]
        return stretches


def unused_word(text: str) -> str:
    """It passes through JSON and other escaping unchanged."""
    word = "Qzq"
    while word in text:
        word += "x" * len(word) + "j"
    return word


def with_marks(message: Message, before: str, after: str) -> Message:
    """Around each of its texts, inside their white space. A message with no text gets one."""

    def around(text: str) -> str:
        start = len(text) - len(text.lstrip())
        end = max(start, len(text.rstrip()))
        return f"{text[:start]}{before}{text[start:end]}{after}{text[end:]}"

    def of_part(part: Any) -> Any:
        text = text_of_part(part)
        return part if text is None else around(text) if part is text else {**part, "text": around(text)}

    content = message.get("content")
    if isinstance(content, list | tuple) and texts_of(message):
        return message | {"content": list(map(of_part, content))}
    return message | {"content": around(content or "")} if isinstance(content or "", str) else message


def _hashable(templates: Any) -> Hashable:
    return tuple(templates.items()) if isinstance(templates, dict) else templates


def _kept_in(table: dict[Any, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    if (found := table.get(key)) is None:
        if len(table) >= _MOST_KEPT:
            table.clear()
        found = table[key] = make()
    return found
