"""Which of a record's keys are encoded, and whether that would leave out an answer."""

import re
import shlex
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tokpool._records.messages import as_messages, as_openai, parsed, role_of, texts_of

CHAT_KEYS = ("messages", "conversations")
KEYS = (*CHAT_KEYS, "text", "prompt", "input")
OPTIONS = ("tools", "documents", "chat_template", "add_generation_prompt", "continue_final_message")
# What goes into a chat beside its messages.
BESIDE = (*OPTIONS, "chat_template_kwargs", "system", "history")

# The last word of a key that names an answer, as in `gpt4_response`, `answers`, `target_text` and `response_a`.
_LAST_WORD = (
    r"(?:answer|assistant|chosen|completion|continuation|generation|output|rejected|reply|response|solution|summary"
    r"|target|truth)s?(?:[\W_]?(?:text|\d+)|[\W_][a-z])?"
)
_ANSWER = re.compile(rf"(?:^|[\W_\d]|(?-i:(?=[A-Z]))){_LAST_WORD}$", re.IGNORECASE)
# It is found in any JSON with a key for which `is_plain_text` is false.
BESIDE_A_TEXT = rf'(?i)(?:{_LAST_WORD}|{"|".join(CHAT_KEYS)})"\s*:'


class Choice(NamedTuple):
    """What the user has asked for: one key, or keys that make a prompt and one with its reply, or neither."""

    field: str | None = None
    prompt: tuple[str, ...] = ()
    reply: str | None = None
    # Keys that are copied and not encoded.
    keep: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for key in (self.field, *self.prompt, self.reply) if key is not None)

    @property
    def wanted(self) -> tuple[str, ...]:
        return self.keys or KEYS

    def may_need(self, column: Any) -> bool:
        """Of an Arrow field. Without a choice, any text might be an answer."""
        if column.name in (*self.wanted, *BESIDE, *self.keep, "body"):
            return True
        has_text = re.search("string|json", kind := str(column.type)) is not None and "binary" not in kind
        return not self.keys and (has_text or column.name == "label" or names_an_answer(column.name))

    def as_flags(self) -> str:
        if self.field is not None:
            return f"--field {shlex.quote(self.field)}"
        return f"--prompt {shlex.quote(','.join(self.prompt))} --reply {shlex.quote(self.reply or '')}"

    def as_arguments(self) -> str:
        return (
            f"field={self.field!r}" if self.field is not None else f"prompt={list(self.prompt)}, reply={self.reply!r}"
        )


class AmbiguousError(ValueError):
    """A record can be read in several ways, which are `choices`."""

    def __init__(self, cause: str, choices: list[Choice]) -> None:
        super().__init__(cause)
        self.choices = choices


def names_an_answer(key: str) -> bool:
    return _ANSWER.search(key) is not None


def holder_of(key: str, record: Any) -> dict[str, Any] | None:
    """The record if it has the key, or else its body, where OpenAI's batch files have most keys."""
    if not isinstance(record, dict):
        return None
    return record if key in record else holder_of(key, record.get("body"))


def usual_choice(record: Mapping[str, Any]) -> Choice | None:
    """A chat goes before a text beside it, which is seldom more than its first turn."""
    present = [key for key in KEYS if record.get(key) is not None]
    key = next((key for key in present if key not in CHAT_KEYS or as_messages(record[key])), next(iter(present), None))
    if key == "prompt" and as_messages(record[key]) and as_messages(record.get("completion")):
        return Choice(prompt=("prompt",), reply="completion")
    return None if key is None else Choice(key)


def is_plain_text(keys: Collection[str]) -> bool:
    """Whether records with these keys, and a string under "text", need no further look."""
    return not any(key in CHAT_KEYS or names_an_answer(key) for key in keys)


def check_for_answers(record: Mapping[str, Any], choice: Choice | None) -> None:
    """Raises if `choice`, which the user did not make, would leave one out."""
    taken = choice.keys if choice else ()
    others = [key for key, value in record.items() if key not in (*taken, *BESIDE) and _has_something(value)]
    answers = list(filter(names_an_answer, others))
    if choice and choice.reply and isinstance(record.get("label"), bool):
        raise AmbiguousError('its "label" says whether "completion" is a good answer; leave out the bad ones', [choice])
    if not answers and choice and _is_only_a_question(record, choice):
        answers = [key for key in others if key not in KEYS and _is_prose(record[key])][-1:]
    if not answers:
        if choice and (unread := _unread_context(record, choice)):
            raise AmbiguousError(f"encoding {_listed(taken)} alone would leave out {_listed(unread)}", [choice])
        return
    asking = [key for key in record if key not in (*answers, *BESIDE) and (key in KEYS or _is_prose(record[key]))]
    asking = [key for key in asking if key != "text" and not _ends_with_a_reply(record[key])] or ["text"] * (
        "text" in taken
    )
    choices = [Choice(prompt=tuple(asking) or ("KEY",), reply=answers[0]), *([choice] if choice else [])]
    lost = f"would leave out {_listed(answers)}" if choice else f"has no text or chat, but has {_listed(answers)}"
    raise AmbiguousError(f"encoding {_listed(taken)} alone {lost}" if choice else f"it {lost}", choices)


def _unread_context(record: Mapping[str, Any], choice: Choice) -> list[str]:
    """The keys with more of the prompt, for which that choice has no place."""
    if choice.field == "text":
        return []
    unread = ["system", "history", "input"]
    if messages := as_messages(record[choice.keys[0]]):
        # A chat takes "system" unless it has another of its own, and "history" only as part of a prompt.
        unread = []
        if role_of(messages[0]) == "system" and texts_of(as_openai(messages)[0]) != [record.get("system")]:
            unread.append("system")
        if choice.reply is None:
            unread.append("history")
    return [key for key in unread if key not in choice.keys and _has_something(parsed(record.get(key)))]


def _is_only_a_question(record: Mapping[str, Any], choice: Choice) -> bool:
    return choice.field not in (None, "text") and not _ends_with_a_reply(record[choice.keys[0]])


def _ends_with_a_reply(value: Any) -> bool:
    messages = as_messages(value)
    return bool(messages) and role_of(messages[-1]) == "assistant"


def _has_something(value: Any) -> bool:
    return not isinstance(value, bool | None) and value not in ("", [], {})


def _is_prose(value: Any) -> bool:
    """Ids and tags are one word of ASCII."""
    return (isinstance(value, str) and (" " in value.strip() or not value.isascii())) or bool(as_messages(value))


def _listed(keys: Collection[str]) -> str:
    return " and ".join(f'"{key}"' for key in keys)
