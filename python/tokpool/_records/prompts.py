"""What a record of the user's file asks for: a text to encode, or a chat to render."""

import json
from typing import Any, NamedTuple

from tokpool._records.messages import as_openai, is_message, parsed, role_of, texts_of


class Chat(NamedTuple):
    messages: list[dict[str, Any]]
    # The other arguments of `apply_chat_template`.
    options: dict[str, Any]


Prompt = str | Chat

# How files start that are not text.
PARQUET = b"PAR1"
CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}

_CHAT_KEYS = ("messages", "conversations")
KEYS = (*_CHAT_KEYS, "text", "prompt", "input")
_OPTIONS = ("tools", "documents", "chat_template", "add_generation_prompt", "continue_final_message")
# All that is read of a record.
READ = (*KEYS, *_OPTIONS, "body", "system", "chat_template_kwargs")


class RecordError(ValueError):
    """The message has the cause, but not the place."""


class OddRecordError(RecordError):
    """It has the key, with something else than a text or a chat, such as token ids."""


def of_record(record: Any, field: str | None) -> list[Prompt]:
    """A request may hold several texts."""
    if not isinstance(record, dict):
        return _of_value(record, "a record that is no object", {})
    # OpenAI's batch files have the request one level down.
    if isinstance(record.get("body"), dict) and (field == "body" or key_of(record, field) is None):
        record, field = record["body"], None if field == "body" else field
    key = key_of(record, field)
    if key is None:
        wanted = f'"{field}"' if field else '"text", "prompt" or "messages", or pass --field'
        keys = ", ".join(key for key, value in record.items() if value is not None)
        raise RecordError(f"expected an object with {wanted}; it has values for {keys or 'nothing'}")
    value = parsed(record[key]) if key in _CHAT_KEYS else record[key]
    if key in _CHAT_KEYS and not is_chat(value):
        raise OddRecordError(f'"{key}" must be a list of objects, each with a "role", or with "from" and "value"')
    return _of_value(value, f'"{key}"', record)


def as_a_server_takes(prompt: Prompt) -> Prompt:
    """With a generation prompt unless a message is continued."""
    if isinstance(prompt, str):
        return prompt
    return Chat(
        prompt.messages, {"add_generation_prompt": not prompt.options.get("continue_final_message")} | prompt.options
    )


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(is_message, value))


def text_of(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(text for message in as_openai(prompt.messages) for text in texts_of(message))


def key_of(record: dict[str, Any], field: str | None) -> str | None:
    """A chat goes before a text beside it, which is seldom more than its first turn."""
    present = [key for key in ([field] if field else KEYS) if record.get(key) is not None]
    usable = [key for key in present if key not in _CHAT_KEYS or is_chat(parsed(record[key]))]
    return next(iter(usable or present), None)


def _of_value(value: Any, name: str, record: dict[str, Any]) -> list[Prompt]:
    prompts: list[Prompt]
    if is_chat(value):
        prompts = [Chat(_messages(value, record), _options(record))]
    elif isinstance(value, str):
        prompts = [value]
    elif isinstance(value, list) and value and all(isinstance(text, str) for text in value):
        prompts = list(value)
    else:
        raise OddRecordError(
            f"{name} must be a string, not {type(value).__name__}, or a list of strings or of messages"
        )
    try:
        json.dumps(prompts, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise RecordError(f"{name} has half of a surrogate pair, which is not valid text") from None
    return prompts


def _messages(chat: list[dict[str, Any]], record: dict[str, Any]) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": record["system"]}] if record.get("system") else []
    return chat if role_of(chat[0]) == "system" else system + chat


def _options(record: dict[str, Any]) -> dict[str, Any]:
    options = {key: record[key] for key in _OPTIONS if record.get(key) not in (None, "")}
    options |= {key: parsed(value) for key, value in options.items() if key != "chat_template"}
    extra = parsed(record.get("chat_template_kwargs")) or {}
    if not isinstance(extra, dict):
        raise RecordError(f'"chat_template_kwargs" must be an object, not {type(extra).__name__}')
    options |= extra
    options.pop("return_tensors", None)  # lists can be compared
    return options
