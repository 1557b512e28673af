"""Builds any of transformers' fast tokenizer classes over a small vocabulary."""

import inspect

import zoo
from tokenizers import pre_tokenizers


def vocabulary(cls):
    """Constructor arguments that fit the class's kind of model."""
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    specials += ["<|endoftext|>", *(f"<unused{i}>" for i in range(100 * cls.__name__.startswith("BigBird")))]
    pieces = sorted({*zoo.TEXT, *zoo.TEXT.lower(), "▁", "ar", "he", "▁har", "bour", "▁lists", "bar"} - {" ", "\n"})
    kind = getattr(cls.model, "__name__", None) or (
        "BPE" if "merges" in inspect.signature(cls.__init__).parameters else ""
    )
    if kind == "Unigram" or (not kind and "Unigram" in inspect.getsource(cls)):
        return {
            "vocab": [
                (piece, 0.0 if piece in specials else -1 - i % 7 / 3) for i, piece in enumerate([*specials, *pieces])
            ]
        }
    if kind == "BPE":
        merges = [("a", "r"), ("h", "e"), ("b", "ar"), ("Ġ", "h"), ("▁", "h")]
        tokens = [*specials, *pieces, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
        tokens += [f"{piece}</w>" for piece in pieces]
        return {"vocab": {token: i for i, token in enumerate(dict.fromkeys(tokens))}, "merges": merges}
    tokens = [*specials, *pieces, *(f"##{piece}" for piece in pieces)]
    return {"vocab": {token: i for i, token in enumerate(tokens)}}


def build(cls):
    extra = {
        "MarkupLMTokenizer": {"tags_dict": {"html": 0, "body": 1}},
        "LukeTokenizer": {"entity_vocab": {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3}},
        "MLukeTokenizer": {"entity_vocab": {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "[MASK2]": 3}},
        "NllbTokenizer": {"src_lang": "eng_Latn", "tgt_lang": "fra_Latn"},
        "MBartTokenizer": {"src_lang": "en_XX", "tgt_lang": "ro_RO"},
        "MBart50Tokenizer": {"src_lang": "en_XX", "tgt_lang": "ro_RO"},
        "SeamlessM4TTokenizer": {"additional_special_tokens": ["__eng__", "__fra__"]},
    }
    tok = cls(**vocabulary(cls), **extra.get(cls.__name__, {}))
    tok.pad_token = tok.pad_token or "<pad>"
    return tok
