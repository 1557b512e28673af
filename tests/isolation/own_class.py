"""A user's class whose methods and overrides run any function, over a vocabulary of one id a letter."""

import string

import tokpool
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast


class Own(PreTrainedTokenizerFast):
    calls = 0

    def run(self, steps):
        return steps(self)

    def tokenize(self, text, steps=None, **kwargs):
        return steps(self) if steps else super().tokenize(text, **kwargs)

    @property
    def by_property(self):
        return self.steps(self)


# The ways to be inside users' code.
WAYS = {"method": lambda tok, steps: tok.run(steps), "override": lambda tok, steps: tok.tokenize("", steps)}


def backend(letters=string.ascii_letters):
    vocab = {token: id for id, token in enumerate(["<unk>", "<pad>", "ab", *letters])}
    built = Tokenizer(models.BPE(vocab, [("a", "b")], unk_token="<unk>"))
    built.decoder = decoders.Fuse()
    return built


def plain(cls=Own):
    return cls(tokenizer_object=backend(), unk_token="<unk>", pad_token="<pad>")


def pair(cls=Own):
    return plain(cls), tokpool.wrap(plain(cls))


def state(tok):
    """The backend comes first, since a call of a plain tokenizer resets its options."""
    held, text = tok.backend_tokenizer, "abA<t1><t2><t3><t4>"
    return {
        "backend": (held.truncation, held.padding, held.encode(text).ids),
        "attributes": (tok.padding_side, tok.model_max_length, tok.calls, getattr(tok, "note", None)),
        "tokens": (tok.special_tokens_map, tok.pad_token_id, tok.extra_special_tokens, len(tok)),
        "native call": dict(tok([text, "a"], padding=True)),
        "slow call": dict(tok([text, "a"], padding=True, truncation=True, max_length=9, tokenizer_kwargs={})),
    }
