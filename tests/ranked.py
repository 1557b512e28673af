"""A model with remote code of Kimi's kind. RANKED_CLASS=FILE:CLASS puts other code in the place of the tests' own."""

import base64
import functools
import json
import os
import shutil
from pathlib import Path

import zoo
from transformers.convert_slow_tokenizer import bytes_to_unicode

OWN_CLASS = f"{Path(__file__).parent}/data/tokenization_ranked.py:RankedTokenizer"
FILE, CLASS = os.environ.get("RANKED_CLASS", OWN_CLASS).rsplit(":", 1)
SPECIALS = ["[BOS]", "[EOS]", "[UNK]", "[PAD]", "<|im_start|>", "<|im_end|>"]
CASED = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}&&[^\p{Han}]]+(?i:'s|'t|'re)?"
PATTERN = rf"[\p{{Han}}]+|{CASED}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s+(?!\S)|\s+"


@functools.cache
def ranks():
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    vocab = zoo.pair("gpt2")[0].get_vocab()
    return {bytes(map(byte_of.get, token)): id for token, id in vocab.items() if id < 20_000}


def save(folder):
    count = len(ranks())
    lines = (b"%b %d\n" % (base64.b64encode(token), id) for token, id in ranks().items())
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    config = dict(zip(("bos_token", "eos_token", "unk_token", "pad_token"), SPECIALS, strict=False)) | {
        "added_tokens_decoder": {count + n: {"content": token, "special": True} for n, token in enumerate(SPECIALS)},
        "pattern": PATTERN,
        "chat_template": zoo.pair("smollm2")[0].chat_template,
        "auto_map": {"AutoTokenizer": [f"{Path(FILE).stem}.{CLASS}", None]},
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    shutil.copy(FILE, folder)
    return folder
