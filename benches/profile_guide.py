"""The calls that `maturin build --pgo` profiles. The compiler makes code that they never reach small and slow."""

import itertools
import os
import random
from collections.abc import Iterator
from typing import Any

import calls
import common
import engines
import peers
import tokpool
from tokenizers import Regex, normalizers, pre_tokenizers

OTHER_MODELS = ["openai-community/gpt2", "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"]
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
# Qwen's, tekken's, DeepSeek's, and one that has no kernel.
PATTERNS = [
    [rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}\p{{L}}+|\p{{N}}|{SIGNS}[\r\n]*|{SPACES}"],
    [rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SIGNS}[\r\n/]*|{SPACES}"],
    [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u30ff]+",
        r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + SPACES,
    ],
    [rf"{LEAD}\p{{L}}+|\p{{N}}+|{SIGNS}|{SPACES}"],
]


def tokenizers() -> Iterator[Any]:
    yield from map(tokpool.from_pretrained, [common.MODEL, *OTHER_MODELS])
    for patterns in PATTERNS:
        plain = common.load_plain(common.MODEL)
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        plain.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
        plain.backend_tokenizer.normalizer = normalizers.NFC()
        yield tokpool.wrap(plain)


def many_languages() -> str:
    """Tokens of a vocabulary of 100 languages, with those of one script together."""
    tokens = [token for token in sorted(common.load_plain(OTHER_MODELS[-1]).get_vocab()) if not token.isascii()]
    tokens.sort(key=lambda token: ord(max(token)) >> 8)
    rng = random.Random(0)
    starts = rng.choices(range(len(tokens)), k=600)
    return "".join("".join(rng.choices(tokens[start : start + 2000], k=150)) + ".\n" for start in starts).replace(
        "▁", " "
    )


def main() -> None:
    # Threads would lose each other's counts.
    os.environ["RAYON_NUM_THREADS"] = "1"
    bodies = [common.text()[:1_500_000].replace("'", "’", 3000), many_languages()]
    for tok in tokenizers():
        api = engines.transformers_api(tok, {"pad_token": tok.pad_token or tok.eos_token})
        api["stream"] = lambda ids, tok=tok: engines.joined(tok.decode_stream().step, ids)
        for body in bodies:
            for load in set(peers.LOADS) - {"threads"}:
                name, rounds = peers.rounds(load, body, tok)
                for inputs in rounds:
                    list(map(api[name], inputs))
            list(map(tok, common.chunks(body, 80)))
            with tokpool.cache_scope("a tenant"):
                list(map(tok, itertools.chain(*peers.rounds("chat", body, tok)[1])))
            samples = [calls.Sample(tok, text) for text in common.chunks(body)[:60]]
            for name, call in calls.CALLS.items():
                if tok.chat_template or not name.startswith("chat"):
                    calls.microseconds(call, tok, samples)


if __name__ == "__main__":
    main()
