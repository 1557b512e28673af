"""Tokenizers for the tests: real ones from the Hub, and small ones of other shapes."""

import functools
import json

import tokenizers
import tokpool
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

# This release stops at the first word past max_length.
PACKAGE_STOPS = tokenizers.__version__ == "0.23.2"
HUB = {
    "llama3": "HuggingFaceTB/SmolLM3-3B",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "whisper": "openai/whisper-tiny",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
TEXT = (
    "The harbour master's log lists 14 barges, and two hadn't cleared customs by noon.\n\n"
    "    def total(rows): return sum(row['price'] for row in rows)  # 1234567\n"
    "服务器收到请求，先切成词元。 Сервер делит текст. Über die Fähre, l'été. 👩‍👩‍👧 "
)
SPECIALS = ["<unk>", "<s>", "</s>", "<pad>"]
QWEN = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"


def trained(model, trainer, normalizer=None, pre_tokenizer=None, post_processor=None, decoder=None):
    backend = Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.train_from_iterator([TEXT] * 3, trainer)
    backend.post_processor, backend.decoder = post_processor, decoder
    return backend


def bpe(alphabet=(), specials=SPECIALS, settings=None, **parts):
    settings = settings or {}
    affixes = {key: value for key, value in settings.items() if key.endswith("fix")}
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=specials, initial_alphabet=list(alphabet), show_progress=False, **affixes
    )
    return trained(models.BPE(**settings), trainer, **parts)


def byte_bpe(*splits, **parts):
    steps = [*splits, pre_tokenizers.ByteLevel(add_prefix_space=not splits, use_regex=not splits)]
    parts |= {"pre_tokenizer": pre_tokenizers.Sequence(steps), "decoder": decoders.ByteLevel()}
    return bpe(pre_tokenizers.ByteLevel.alphabet(), **parts)


def fallback_bpe(**parts):
    backend = bpe(settings={"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}, **parts)
    spec = json.loads(backend.to_str())
    vocab = spec["model"]["vocab"]
    vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    backend = Tokenizer.from_str(json.dumps(spec))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    return backend


def template(single="<s> $A", pair="<s> $A:0 <s>:1 $B:1"):
    return processors.TemplateProcessing(single, pair, [("<s>", 1), ("</s>", 2)])


class EveryThirdCharacter:
    def pre_tokenize(self, text):
        text.split(lambda _, piece: [piece[i : min(i + 3, len(str(piece)))] for i in range(0, len(str(piece)), 3)])


def with_dropout(backend):
    backend.model.dropout = 1.0
    return backend


def python_part():
    backend = bpe(settings={"unk_token": "<unk>"}, post_processor=template())
    backend.pre_tokenizer = pre_tokenizers.PreTokenizer.custom(EveryThirdCharacter())
    return backend


# Each shape, with the path that it should take.
SHAPES = {
    "qwen": ("fast", lambda: byte_bpe(pre_tokenizers.Split(Regex(QWEN), "isolated"), normalizer=normalizers.NFC())),
    "prefix space": ("fast", lambda: byte_bpe(post_processor=processors.ByteLevel(trim_offsets=True))),
    "two digits": (
        "fast",
        lambda: byte_bpe(pre_tokenizers.Split(Regex(QWEN.replace("N}|", "N}{1,2}|")), "isolated")),
    ),
    "mistral": (
        "fast",
        lambda: fallback_bpe(
            pre_tokenizer=pre_tokenizers.Metaspace(prepend_scheme="first", split=False), post_processor=template()
        ),
    ),
    "llama2": (
        "fast",
        lambda: fallback_bpe(
            normalizer=normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
            post_processor=processors.Sequence([processors.ByteLevel(), template("$A </s>", "$B:3 </s> $A:2")]),
        ),
    ),
    "word suffix": (
        "fast",
        lambda: bpe(
            settings={"end_of_word_suffix": "</w>", "unk_token": "<unk>"},
            normalizer=normalizers.Lowercase(),
            pre_tokenizer=pre_tokenizers.Whitespace(),
            post_processor=processors.BertProcessing(("</s>", 2), ("<s>", 1)),
            decoder=decoders.BPEDecoder(),
        ),
    ),
    "word level": (
        "fast",
        lambda: trained(
            models.WordLevel(unk_token="<unk>"),
            trainers.WordLevelTrainer(special_tokens=SPECIALS, show_progress=False),
            pre_tokenizer=pre_tokenizers.Sequence([pre_tokenizers.Digits(), pre_tokenizers.WhitespaceSplit()]),
        ),
    ),
    # At a rate of 1 no merge is made, so its tokens can be compared.
    "dropout": ("general", lambda: with_dropout(byte_bpe(post_processor=template()))),
    "python part": ("python", python_part),
}
ALL = [*HUB, *SHAPES]


def from_backend(backend):
    placeholder = Tokenizer(backend.model)
    tokens = dict(zip(("unk_token", "bos_token", "eos_token", "pad_token"), SPECIALS, strict=True))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=placeholder, **tokens)
    # Assigned afterwards, since the constructor would add a post-processor and cannot copy Python parts.
    tokenizer._tokenizer = backend
    return tokenizer


def load(name):
    """A plain tokenizer of one's own."""
    if name in SHAPES:
        tokenizer = from_backend(SHAPES[name][1]())
        tokenizer.add_tokens([AddedToken("barge", single_word=True), AddedToken("<mask>", lstrip=True, rstrip=True)])
        return tokenizer
    tokenizer = AutoTokenizer.from_pretrained(HUB[name])
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def fresh_pair(name):
    plain = load(name)
    return plain, tokpool.wrap(plain)


# For tests that change neither tokenizer.
pair = functools.cache(fresh_pair)
