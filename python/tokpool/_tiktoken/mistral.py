"""What is particular to `MistralCommonBackend`, whose chats are written by mistral-common's code."""

import copy
import sys
from typing import Any

from tokpool._shim.classes import plain_with


def is_its(tokenizer: Any) -> bool:
    module = sys.modules.get("transformers.tokenization_mistral_common")
    return isinstance(tokenizer, getattr(module, "MistralCommonBackend", ()))


def shift(tokenizer: Any) -> int:
    """From tiktoken's ids to its own."""
    return int(tokenizer.tokenizer.instruct_tokenizer.tokenizer.num_special_tokens)


def encode_chat(tokenizer: Any, messages: list[Any], options: dict[str, Any]) -> list[int]:
    """mistral-common takes a finished chat only in its mode for fine-tuning, and there no other."""
    is_finished = messages[-1].get("role") == "assistant" and not options.get("continue_final_message")
    modes = type(tokenizer.mode)
    if is_finished != (tokenizer.mode == modes.finetuning):
        tokenizer = _in_mode(tokenizer, modes.finetuning if is_finished else modes.test)
    # It never takes a message's text for a control token, and refuses the keys that it does not know.
    options = {name: value for name, value in options.items() if name != "sanitize_control_tokens"}
    messages = [{key: value for key, value in message.items() if key != "weight"} for message in messages]
    ids: list[int] = tokenizer.apply_chat_template(messages, tokenize=True, return_dict=False, **options)
    return ids


def _in_mode(tokenizer: Any, mode: Any) -> Any:
    memo = tokenizer._tokpool_memo()
    if mode not in memo:
        validator = type(tokenizer.tokenizer._chat_completion_request_validator)(mode=mode)
        # Its own way to copy loads the file again.
        inner = plain_with(
            type(tokenizer.tokenizer), vars(tokenizer.tokenizer) | {"_chat_completion_request_validator": validator}
        )
        other = copy.copy(tokenizer)
        other.tokenizer = inner
        memo[mode] = other
    return memo[mode]
