"""Chats, and a tokenizer for any template, for the tests of what is trained."""

import functools
import re

import tokpool
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

_CONTROL = re.compile(r"<[^<>\s'\"{}]{2,32}>|\[/?[A-Z_]{3,}\]")


@functools.lru_cache(8)
def bytewise(template):
    """Plain and pooled, with an id for each byte and for each of the template's control tokens."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    plain = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template)
    plain.add_tokens(sorted(set(_CONTROL.findall(template))), special_tokens=True)
    return plain, tokpool.wrap(plain)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def talk(content=str):
    texts = ("When?", "Noon.", "And back?", "Dusk.")
    return [say(role, content(text)) for role, text in zip(("user", "assistant") * 2, texts, strict=True)]


def calling(arguments, content=""):
    call = {"id": "call00001", "type": "function", "function": {"name": "ferry", "arguments": arguments}}
    result = say("tool", "Tide", tool_call_id="call00001", name="ferry")
    return [say("user", "When?"), say("assistant", content, tool_calls=[call]), result, say("assistant", "Dusk.")]


def stretches(mask):
    return [run.span() for run in re.finditer("1+", "".join(map(str, mask)))]


def trained(tokenizer, ids, mask):
    return [tokenizer.decode(ids[start:end]) for start, end in stretches(mask)]
