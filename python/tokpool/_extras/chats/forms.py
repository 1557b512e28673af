"""Puts each message into the form that the template takes, which a probe of that kind of message shows once."""

import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from tokpool._extras.chats.rendering import LEADING, PROBE_FUNCTION, Renderer
from tokpool._records.messages import Message, as_openai, function_of, parsed, text_of_part, with_function

_USUAL = ("system", "user", "assistant")
_TEXTS, _ARGUMENTS = ("FirstText", "SecondText"), ("FirstValue", "SecondValue")
# Beside a part's text. It shows only if the template prints the part as an object.
_DECOY = "DecoyValue"


class Kind(NamedTuple):
    role: Any
    # A key of `_CONTENTS`.
    content: str = "text"
    # For its first two calls: whether the arguments are JSON, and whether they are under "function".
    calls: tuple[tuple[bool, bool], ...] = ()


# A probe's content for each kind.
_PARTS = [{"type": "text", "text": text, "decoy": _DECOY} for text in _TEXTS]
_CONTENTS: dict[str, Any] = {
    "text": _TEXTS[0],
    "empty": "",
    "none": None,
    "no parts": [],
    "part": _PARTS[:1],
    "parts": _PARTS,
    "other parts": [part | {"type": "input_text"} for part in _PARTS],
    "strings": list(_TEXTS),
    "object": {"key": _TEXTS[0]},
}
Form = tuple[Callable[[Message], Message], ...]


def fitted(renderer: Renderer, given: Iterable[Any]) -> list[Message]:
    """A message stays as it is if the template writes it whole, or writes it in no form."""
    given = list(given)
    # The usual message needs no more than a look at its role.
    as_they_are = renderer.kept("roles", lambda: [role for role in _USUAL if form_of(renderer, Kind(role)) == ()])
    for each in given:
        if not (type(each) is dict and len(each) == 2 and each.get("role") in as_they_are):
            break
        if type(content := each.get("content")) is not str or not content:
            break
    else:
        return given
    has_old_call = any(isinstance(each, Mapping) and each.get("function_call") for each in given)
    keeps = has_old_call and renderer.kept("function_call", lambda: _writes_function_call(renderer.for_probes))
    return [
        _in_form(message, form_of(renderer, kind_of(message)))
        for message in as_openai(given, keeps_function_call=keeps)
    ]


def kind_of(message: Message) -> Kind:
    content = message.get("content")
    if isinstance(content, list | tuple):
        texts = [part for part in content if text_of_part(part) is not None]
        if any(isinstance(part, str) for part in texts):
            name = "strings"
        elif any(part.get("type") != "text" for part in texts):
            name = "other parts"
        else:
            name = ("no parts", "part", "parts")[min(len(content), 2)]
    elif isinstance(content, str):
        name = "text" if content else "empty"
    else:
        name = "none" if content is None else "object"
    calls = [(call, function_of(call)) for call in message.get("tool_calls") or ()]
    kinds = [(isinstance(function.get("arguments"), str), function is not call) for call, function in calls]
    return Kind(message.get("role"), name, tuple(kinds if len(kinds) < 2 else (min(kinds), max(kinds))))


def form_of(renderer: Renderer, kind: Kind) -> Form | None:
    """None if the probe was written whole in no form."""
    return renderer.kept(kind, lambda: [_probe(renderer.for_probes, kind)])[0]


def sample(renderer: Renderer, kind: Kind) -> Message:
    """A message for a probe, in the form that the template takes."""
    return _in_form(_sample(kind), form_of(renderer, kind))


def leading_up_to(renderer: Renderer, role: Any) -> list[Message]:
    """The least that can come before a message of this role."""
    if role == "user":
        return []
    return [sample(renderer, Kind("user")), *([sample(renderer, CALL)] if role == "tool" else [])]


CALL = Kind("assistant", "empty", ((False, True),))


def _sample(kind: Kind) -> Message:
    message = {"role": kind.role, "content": _CONTENTS[kind.content]}
    for number, (is_json, is_wrapped) in enumerate(kind.calls):
        arguments = {"key": _ARGUMENTS[number]}
        function = {"name": PROBE_FUNCTION, "arguments": json.dumps(arguments) if is_json else arguments}
        call = {"id": f"probe000{number}", "type": "function"} | ({"function": function} if is_wrapped else function)
        message.setdefault("tool_calls", []).append(call)
    return message | {"tool_call_id": "probe0000", "name": PROBE_FUNCTION} if kind.role == "tool" else message


def _probe(renderer: Renderer, kind: Kind) -> Form | None:
    before = [] if kind.role in LEADING else leading_up_to(renderer, kind.role)
    user = [] if kind.role == "user" else [sample(renderer, Kind("user"))]
    # The neighbours' words must not pass for this message's.
    before, user = (json.loads(json.dumps(each).replace("First", "Other")) for each in (before, user))
    # Templates do more to a message that is not the last, but some take no user's message there.
    form = _best_form(renderer, kind, before, user)
    return _best_form(renderer, kind, before, []) if form is None else form


def _best_form(renderer: Renderer, kind: Kind, before: list[Message], after: list[Message]) -> Form | None:
    """Of those that are written whole, the first with the fewest blemishes. No change comes first."""
    message = _sample(kind)
    words = [word for word in (*_TEXTS, *_ARGUMENTS) if word in json.dumps(message)]
    of_content: list[Form] = [(), (_with_text,), (_with_parts,)]
    if kind.content in ("empty", "no parts"):
        of_content.append((_without_content,))
    of_calls: list[Form] = [(), (_with_objects,), (_with_json,)] if kind.calls else [()]
    written: list[tuple[int, Form]] = []
    for first, second in itertools.product(of_content, of_calls):
        found = renderer.attempt([*before, _in_form(message, first + second), *after], add_generation_prompt=False)
        if found and all(word in found.text for word in words) and not _is_garbled(found.text, kind):
            if not (blemishes := _signs_of_python(found.text)):
                return first + second
            written.append((blemishes, first + second))
    return min(written, key=lambda each: each[0])[1] if written else None


def _is_garbled(text: str, kind: Kind) -> bool:
    is_printed_list = kind.content != "text" and any(f"[{quote}{_TEXTS[0]}" in text for quote in "'\"")
    is_json_in_json = any(f'\\"{value}' in text for value in _ARGUMENTS)
    return _DECOY in text or is_printed_list or is_json_in_json


def _signs_of_python(text: str) -> int:
    """Values that were printed as Python prints them, which is worse than another form but no loss."""
    is_repr = "{'key': 'First" in text or "'arguments'" in text
    return is_repr + text.count("None") + text.count("[]")


def _writes_function_call(renderer: Renderer) -> bool:
    function = {"name": PROBE_FUNCTION, "arguments": json.dumps({"key": _ARGUMENTS[1]})}
    found = renderer.attempt(
        [*leading_up_to(renderer, "assistant"), {"role": "assistant", "content": "", "function_call": function}]
    )
    return found is not None and _ARGUMENTS[1] in found.text and not _is_garbled(found.text, CALL)


def _in_form(message: Message, form: Form | None) -> Message:
    for change in form or ():
        message = change(message)
    return message


def _with_text(message: Message) -> Message:
    """Parts are joined by line ends, as servers join them. With a part that is no text, they stay."""
    content = message.get("content")
    if isinstance(content, list | tuple):
        texts = [text for text in map(text_of_part, content) if text is not None]
        return message | {"content": "\n".join(texts)} if len(texts) == len(content) else message
    return message | {"content": "" if content is None else _as_json(content)}


def _with_parts(message: Message) -> Message:
    def as_part(part: Any) -> Any:
        text = text_of_part(part)
        return part if text is None else {**(part if isinstance(part, Mapping) else {}), "type": "text", "text": text}

    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else [] if content in (None, "") else [_as_json(content)]
    return message | {"content": list(map(as_part, parts))}


def _without_content(message: Message) -> Message:
    return message | {"content": None}


def _with_objects(message: Message) -> Message:
    return _with_arguments(message, lambda arguments: parsed(arguments or {}))


def _with_json(message: Message) -> Message:
    return _with_arguments(message, lambda arguments: _as_json(arguments or {}))


def _with_arguments(message: Message, change: Callable[[Any], Any]) -> Message:
    def changed(call: Any) -> Any:
        if not (function := function_of(call)):
            return call
        if function is call:
            named = {key: call[key] for key in ("name", "arguments") if key in call}
            call = {"type": "function", **{key: call[key] for key in call if key not in named}, "function": named}
        return with_function(call, arguments=change(function.get("arguments")))

    return message | {"tool_calls": list(map(changed, message["tool_calls"]))}


def _as_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
