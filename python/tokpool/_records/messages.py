"""Messages as data sets and clients hold them, and as OpenAI's API has them today, which is what templates expect."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

Message = dict[str, Any]

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant"}
_SHAREGPT_ROLES |= dict.fromkeys(("chatgpt", "model"), "assistant") | dict.fromkeys(
    ("observation", "function_response"), "tool"
)
_TEXT_TYPES = ("text", "input_text", "output_text")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or {"from", "value"} <= value.keys())


def as_messages(value: Any) -> list[Message]:
    """Of messages, of one, or of their JSON, as a table's cell holds them. Empty for any other value."""
    if isinstance(value, list):
        return value if all(map(is_message, value)) else []
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = parsed(value)
    messages = as_messages(value if isinstance(value, list) else [value])
    # Other data has roles too.
    return messages if any("content" in message or "value" in message for message in messages) else []


def role_of(message: Any) -> Any:
    return _of_sharegpt(as_dict(message)).get("role")


def as_dict(message: Any) -> Message:
    if isinstance(message, Mapping):
        return dict(message)
    if dataclasses.is_dataclass(message) and not isinstance(message, type):
        return dataclasses.asdict(message)
    if hasattr(message, "model_dump"):
        return dict(message.model_dump())
    raise TypeError(f"a message must be a dict, a dataclass or a pydantic model, not {type(message).__name__}")


def as_openai(messages: Iterable[Any], *, keeps_function_call: bool = False) -> list[Message]:
    """Copies, with ShareGPT's turns and the older `function_call` rewritten. Such a call and its result get an id."""
    converted: list[Message] = []
    unanswered: list[Message] = []
    for given in messages:
        message = _of_sharegpt(as_dict(given))
        for key in ("content", "tool_calls"):
            if hasattr(message.get(key), "tolist"):
                message[key] = message[key].tolist()
        if message.get("function_call") and (not keeps_function_call or "from" in as_dict(given)):
            functions = message.pop("function_call")
            functions = functions if isinstance(functions, list) else [functions]
            # Mistral's templates want nine letters or digits.
            unanswered = [
                {"id": f"c{len(converted):05}{number:03}", "type": "function", "function": function}
                for number, function in enumerate(functions)
            ]
            message["tool_calls"] = [*(message.get("tool_calls") or ()), *unanswered]
        elif message.get("role") in ("function", "tool") and unanswered:
            call = unanswered.pop(0) if len(unanswered) > 1 else unanswered[0]
            answering = {"role": "tool", "tool_call_id": call["id"], "name": function_of(call).get("name")}
            message = answering | {key: value for key, value in message.items() if value is not None} | {"role": "tool"}
        else:
            unanswered = []
        converted.append(message)
    return converted


def _of_sharegpt(turn: Message) -> Message:
    if turn.get("role") is not None or not {"from", "value"} <= turn.keys():
        return turn
    speaker, value = str(turn["from"]).lower(), turn["value"]
    message = {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value}
    if speaker == "function_call" and isinstance(calls := parsed(value), dict | list):
        message |= {"content": "", "function_call": calls}
    return message | {key: item for key, item in turn.items() if key not in ("from", "value", "role", "content")}


def function_of(call: Any) -> Mapping[str, Any]:
    """The part of a tool call that has its name and its arguments."""
    if not isinstance(call, Mapping):
        return {}
    return call["function"] if isinstance(call.get("function"), Mapping) else call


def with_function(call: Message, **changes: Any) -> Message:
    return {**call, **changes} if function_of(call) is call else {**call, "function": {**call["function"], **changes}}


def text_of_part(part: Any) -> str | None:
    """None for a part of another kind, such as an image."""
    if isinstance(part, Mapping) and part.get("type", "text") in _TEXT_TYPES:
        part = part.get("text")
    return part if isinstance(part, str) else None


def texts_of(message: Message) -> list[str]:
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else [content] * isinstance(content, str)
    return [text for text in map(text_of_part, parts) if text is not None]


def parsed(value: Any) -> Any:
    """What a string of JSON holds. Any other value stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value
