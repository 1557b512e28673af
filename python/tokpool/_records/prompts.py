"""What a record asks for: a text to encode, or a chat to render."""

import json
from typing import Any, NamedTuple

from tokpool._records import keys
from tokpool._records.batch import RecordError
from tokpool._records.keys import Choice
from tokpool._records.messages import Message, as_messages, as_openai, parsed, role_of, texts_of


class Chat(NamedTuple):
    messages: list[Message]
    # The other arguments of `apply_chat_template`.
    options: dict[str, Any]

    def with_options(self, options: dict[str, Any]) -> "Chat":
        """They go before its own."""
        return Chat(self.messages, self.options | options) if options else self


Prompt = str | Chat


class NothingError(RecordError):
    """It has no value for any key that is read."""


class OddRecordError(RecordError):
    """It has the key, with something else than a text or a chat, such as token ids."""


def of_record(record: Any, asked: Choice, *, needs_answers: bool) -> tuple[list[Prompt], tuple[str, ...]]:
    """A request may hold several texts. They come with the keys that held them."""
    if isinstance(record, RecordError):
        raise record
    if record is None:
        raise NothingError("it is null")
    if not isinstance(record, dict):
        if asked.reply is not None:
            raise RecordError(f'expected an object with "{asked.reply}", not {type(record).__name__}')
        return _of_value(record, "a record that is no object", {}), ()
    # OpenAI's batch files have the request one level down.
    if isinstance(record.get("body"), dict) and (asked.field == "body" or not any(map(record.get, asked.wanted))):
        record, asked = record["body"], Choice() if asked.field == "body" else asked
    choice = asked if asked.keys else keys.usual_choice(record)
    if needs_answers and not asked.keys:
        keys.check_for_answers(record, choice)
    if choice is None or record.get(choice.keys[-1]) is None:
        wanted = f'"{asked.keys[-1]}"' if asked.keys else '"text", "prompt" or "messages", or pass --field'
        present = ", ".join(key for key, value in record.items() if value is not None)
        kind = RecordError if choice and any(map(record.get, choice.keys)) else NothingError
        raise kind(f"expected an object with {wanted}; it has values for {present or 'nothing'}")
    if choice.field is None:
        return [_chat(_exchange(record, choice), record)], choice.keys
    value = record[choice.field]
    value = value if choice.field == "text" else as_messages(value) or value
    if choice.field in keys.CHAT_KEYS and not as_messages(value):
        raise OddRecordError(
            f'"{choice.field}" must be a list of objects, each with a "role", or with "from" and "value"'
        )
    return _of_value(value, f'"{choice.field}"', record), choice.keys


def as_a_server_takes(prompt: Prompt) -> Prompt:
    """With a generation prompt unless a message is continued."""
    if isinstance(prompt, str):
        return prompt
    return Chat(
        prompt.messages, {"add_generation_prompt": not prompt.options.get("continue_final_message")} | prompt.options
    )


def text_of(prompt: Prompt) -> str:
    if isinstance(prompt, str):
        return prompt
    return "\n".join(text for message in as_openai(prompt.messages) for text in texts_of(message))


def _of_value(value: Any, name: str, record: dict[str, Any]) -> list[Prompt]:
    if isinstance(value, list) and as_messages(value):
        return [_chat(value, record)]
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise OddRecordError(
            f"{name} must be a string, not {type(value).__name__}, or a list of strings or of messages"
        )
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise RecordError(f"{name} has half of a surrogate pair, which is not valid text") from None
    return list(texts)


def _exchange(record: dict[str, Any], choice: Choice) -> list[Message]:
    """The prompt's messages, which are not trained, and the reply's."""
    prompt = [] if "history" in choice.keys else _turns(record, "history", "user")
    was_text = False
    for key in choice.prompt:
        turns = _turns(record, key, "user")
        is_text = bool(turns) and _is_text(record[key])
        if was_text and is_text:
            turns[0]["content"] = f"{prompt.pop()['content']}\n\n{turns[0]['content']}"
        prompt, was_text = prompt + turns, is_text if turns else was_text
    reply = _turns(record, choice.keys[-1], "assistant")
    # Preference data often has the whole chat under each answer's key.
    start = next((at for at, message in enumerate(reply) if role_of(message) != "system"), 0)
    for skipped in {0, start}:
        if prompt and _gist(reply[skipped : skipped + len(prompt)]) == _gist(prompt):
            prompt, reply = reply[: skipped + len(prompt)], reply[skipped + len(prompt) :]
            break
    if not prompt:
        raise RecordError(f"its prompt, {' and '.join(choice.prompt)}, is empty")
    if not any(role_of(message) == "assistant" for message in reply):
        raise RecordError(f'"{choice.reply}" has no reply')
    return [message | {"weight": 0} if role_of(message) == "assistant" else message for message in prompt] + reply


def _is_text(value: Any) -> bool:
    return isinstance(value, str | int | float) and not as_messages(value)


def _turns(record: dict[str, Any], key: str, role: str) -> list[Message]:
    """Of a text in that role, of messages, or of pairs of a question and an answer."""
    value = record.get(key)
    value = parsed(value) if key == "history" else value
    if value is None or value == [] or (isinstance(value, str) and not value.strip()):
        return []
    if _is_text(value):
        return [{"role": role, "content": value if isinstance(value, str) else json.dumps(value)}]
    if messages := as_messages(value):
        return list(messages)
    if isinstance(value, list) and all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in value
    ):
        roles = ("user", "assistant")
        return [{"role": role, "content": text} for pair in value for role, text in zip(roles, pair, strict=True)]
    raise OddRecordError(f'"{key}" must be a text or messages, not {type(value).__name__}')


def _gist(messages: list[Message]) -> list[tuple[Any, list[str]]]:
    return [(message.get("role"), texts_of(message)) for message in as_openai(messages)]


def _chat(messages: list[Message], record: dict[str, Any]) -> Chat:
    options = {key: record[key] for key in keys.OPTIONS if record.get(key) not in (None, "")}
    options |= {key: parsed(value) for key, value in options.items() if key != "chat_template"}
    extra = parsed(record.get("chat_template_kwargs")) or {}
    if not isinstance(extra, dict):
        raise RecordError(f'"chat_template_kwargs" must be an object, not {type(extra).__name__}')
    # These are no template's variables: one gives other than lists, and the other would cut the chat.
    options |= {key: value for key, value in extra.items() if key not in ("return_tensors", "max_tokens")}
    if record.get("system") and role_of(messages[0]) != "system":
        messages = [{"role": "system", "content": record["system"]}, *messages]
    return Chat(messages, options)
