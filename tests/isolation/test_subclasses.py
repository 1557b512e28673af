"""Users' own methods work as they do in transformers, and stay safe under threads."""

import copy
import inspect
import pickle
import pickletools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import tokpool
import zoo
from same import assert_same, compares, is_native, is_qualified
from tokenizers import decoders, normalizers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast


class Own(PreTrainedTokenizerFast):
    def run(self, steps):
        """Any function, as the body of a method."""
        return steps(self)

    def ids(self, text):
        return self._tokenizer.encode(text).ids

    def each_id(self, text):
        yield from self._tokenizer.encode(text).ids


def pair(cls=Own):
    def make():
        return cls(tokenizer_object=zoo.SHAPES["qwen"][1](), pad_token="<pad>", eos_token="</s>")

    return make(), tokpool.wrap(make())


def behaviour(tok):
    batch = dict(tok(["The LOG <new>", "a"], padding=True))
    return batch, tok.ids("The LOG <new>"), len(tok), tok.padding_side, tok.pad_token, getattr(tok, "calls", None)


def lower(tok):
    tok._tokenizer.normalizer = normalizers.Lowercase()
    return behaviour(tok)


def add_between_uses(tok):
    backend = tok._tokenizer
    backend.normalizer = normalizers.Lowercase()
    tok.add_special_tokens({"pad_token": "<new>"})
    return backend.encode("<new> LOG").ids, backend.add_tokens(["log"]), backend.encode("LOG").ids, behaviour(tok)


def assign(tok):
    tok.padding_side, tok.pad_token, tok.calls, tok.add_eos_token = "left", "</s>", 1, True
    return behaviour(tok), vars(tok)["padding_side"]


def drop_merges_for_a_moment(tok):
    tok._tokenizer.model.dropout = 1.0
    try:
        return behaviour(tok)
    finally:
        tok._tokenizer.model.dropout = None


def decode_by_steps(tok):
    stream = decoders.DecodeStream(skip_special_tokens=False)
    return [stream.step(tok._tokenizer, id) for id in tok.encode(zoo.TEXT)]


def fan_out(tok):
    with ThreadPoolExecutor(2) as pool:
        return tok._tokenizer.get_vocab_size(), list(pool.map(lambda text: tok.ids(text + " LOG"), "ab"))


def put_back(tok):
    backend = tok._tokenizer
    backend.normalizer = normalizers.Lowercase()
    tok._tokenizer = backend


STEPS = [
    *(lower, add_between_uses, assign, drop_merges_for_a_moment, decode_by_steps, fan_out, put_back),
    lambda tok: setattr(tok._tokenizer.pre_tokenizer[1], "add_prefix_space", True),
    lambda tok: setattr(tok._tokenizer.model, "dropout", 1.0),
    lambda tok: setattr(tok, "_tokenizer", zoo.SHAPES["mistral"][1]()) or behaviour(tok),
    lambda tok: (tok._tokenizer.encode_batch([]), list(tok.each_id("LOG"))),
    lambda tok: tok._tokenizer is tok.backend_tokenizer,
    lambda tok: setattr(tok, "padding_side", "left") or behaviour(copy.copy(tok)),
]


@pytest.mark.parametrize("steps", STEPS)
def test_a_method_does_and_leaves_what_it_does_in_transformers(steps):
    tokenizers = pair()
    assert_same(tokenizers, lambda tok: tok.run(steps))
    assert_same(tokenizers, behaviour)
    assert not compares(tokenizers[1])


def test_a_method_runs_on_the_tokenizer_itself():
    _, tok = pair()
    assert tok.run(lambda self: self) is tok
    assert tok.run(lambda self: self._tokenizer) is tok.backend_tokenizer


def test_what_a_method_has_changed_lasts_if_it_raises():
    tokenizers = pair()
    for tok in tokenizers:
        with pytest.raises(ZeroDivisionError):
            tok.run(lambda self: (lower(self), assign(self), 1 / 0))
    assert assert_same(tokenizers, behaviour)[3] == "left"


def test_a_method_and_its_caller_see_each_others_truncation():
    def steps(tok):
        tok.backend_tokenizer.enable_truncation(2)
        inside = tok.ids(zoo.TEXT)
        tok.run(lambda self: self._tokenizer.enable_truncation(3))
        return len(inside), len(tok.ids(zoo.TEXT)), tok.backend_tokenizer.truncation["max_length"]

    assert assert_same(pair(), steps) == (2, 3, 3)


def test_a_backend_that_a_method_keeps_stays_the_tokenizers():
    def steps(tok):
        (kept,) = tok.run(lambda self: [self._tokenizer])
        tok.add_tokens(["<new>"])
        seen = behaviour(tok), kept.encode("<new>").ids
        kept.normalizer = normalizers.Lowercase()
        return seen, behaviour(tok)

    tokenizers = pair()
    assert_same(tokenizers, steps)
    assert not compares(tokenizers[1])


def test_a_backend_that_a_method_puts_in_an_attribute_is_the_tokenizers():
    _, tok = pair()
    tok.run(lambda self: setattr(self, "kept", self._tokenizer))
    assert tok.kept is tok.backend_tokenizer


class Bound(PreTrainedTokenizerFast):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.bound, self.holder = self.__call__, [self]


def test_references_that_a_constructor_keeps_lead_to_the_tokenizer(tmp_path):
    pair()[0].save_pretrained(tmp_path)
    with tokpool.patch():
        tok = Bound.from_pretrained(tmp_path)
    tokenizers = Bound.from_pretrained(tmp_path), tok

    def steps(tok):
        tok.padding_side, tok.holder[0].pad_token = "left", "</s>"
        return tok.bound(["a", zoo.TEXT], padding=True)

    for duplicate in (copy.deepcopy, lambda tok: pickle.loads(pickle.dumps(tok)), lambda tok: tok):
        assert_same(list(map(duplicate, tokenizers)), steps)
    assert isinstance(tok, tokpool.Tokenizer) and not compares(tok)


def test_generators_and_coroutines_keep_their_kind():
    class Awaiting(Own):
        async def later(self):
            pass

    _, tok = pair(Awaiting)
    assert inspect.iscoroutinefunction(tok.later) and inspect.isgeneratorfunction(tok.each_id)


def test_a_class_with_slots_comes_back_unchanged():
    with pytest.warns(UserWarning, match="__slots__"):
        assert not isinstance(pair(type("Slotted", (Own,), {"__slots__": ("tag",)}))[1], tokpool.Tokenizer)


def test_a_method_that_waits_holds_up_no_one_and_shows_nothing_until_it_returns():
    (plain, tok), inside, done = pair(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(
            tok.run, lambda self: (lower(self), setattr(self, "padding_side", "left"), inside.set(), done.wait(30))
        )
        assert inside.wait(30)
        plain.add_tokens(["<new>"])
        assert pool.submit(lambda: (tok.add_tokens(["<new>"]), behaviour(tok))[1]).result(30) == behaviour(plain)
        done.set()
        waiting.result()
    lower(plain)
    plain.padding_side = "left"
    assert behaviour(tok) == behaviour(plain)


def cut(tok, size):
    tok._tokenizer.enable_truncation(size)
    time.sleep(0.001)
    return len(tok.ids(zoo.TEXT))


def lower_for_a_moment(tok, size):
    before, tok._tokenizer.normalizer = tok._tokenizer.normalizer, normalizers.Lowercase() if size % 2 else None
    time.sleep(0.001)
    try:
        return tok.encode("LOG"), tok.ids("LOG")
    finally:
        tok._tokenizer.normalizer = before


def pad_for_a_moment(tok, size):
    before = tok.padding_side, tok.pad_token
    tok.padding_side, tok.pad_token = ("left", "</s>") if size % 2 else ("right", "<s>")
    time.sleep(0.001)
    try:
        return tok.padding_side, tok("a", padding="max_length", max_length=3)["input_ids"]
    finally:
        tok.padding_side, tok.pad_token = before


@pytest.mark.parametrize("steps", [cut, lower_for_a_moment, pad_for_a_moment])
def test_a_method_that_changes_something_for_its_own_use_is_safe_under_threads(steps):
    plain, tok = pair()

    def call(tok, size):
        return tok.run(lambda self: steps(self, size)), dict(tok(["LOG", "a"], padding=True))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, [tok] * 60, range(1, 61))) == [call(plain, size) for size in range(1, 61)]


def test_an_override_reads_what_its_caller_assigned_whatever_other_threads_assign():
    class Repeating(Own):
        def _encode_plus(self, text, **kwargs):
            return super()._encode_plus(text * self.times, **kwargs)

    def steps(self, times):
        self.times = times
        time.sleep(0.001)
        return len(self.encode("<s>"))

    _, tok = pair(Repeating)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: tok.run(lambda self: steps(self, n)), range(40))) == list(range(40))


def test_a_subclass_may_use_any_name():
    names = ("_shared", "_write", "_session", "_view", "_original", "_attributes", "_published", "_capture")
    tokenizers = pair(type("Named", (Own,), dict.fromkeys(names, "mine")))
    assert assert_same(tokenizers, lambda tok: {getattr(tok, name) for name in names}) == {"mine"}
    assert_same(tokenizers, lambda tok: (tok.run(assign), behaviour(copy.deepcopy(tok))))


def test_the_class_can_be_swapped_for_a_plain_one():
    _, tok = pair(PreTrainedTokenizerFast)
    tok.__class__ = Own
    assert (isinstance(tok, Own), isinstance(tok, tokpool.Tokenizer)) == (True, True)
    assert behaviour(tok) == behaviour(pair()[0])


def test_a_clone_made_from_the_dict_shares_the_backend():
    def steps(tok):
        clone = type(tok).__new__(type(tok))
        vars(clone).update(vars(tok))
        first = behaviour(clone)
        clone.add_tokens(["<new>"])
        assert tok is tokenizers[0] or not is_qualified("encoding") or is_native(lambda: clone.encode("a"))
        return first, behaviour(tok), inspect.getfullargspec(tok.__init__), inspect.getfullargspec(tok.encode)

    assert_same(tokenizers := pair(), steps)


def test_a_loader_that_is_wrapped_after_the_patch_loads_the_models_class():
    with tokpool.patch():
        inner = PreTrainedTokenizerFast.from_pretrained.__func__
        with mock.patch.object(PreTrainedTokenizerFast, "from_pretrained", classmethod(inner)):
            tok = zoo.load("bert")
    assert (type(tok).__name__, isinstance(tok, tokpool.Tokenizer)) == ("BertTokenizer", True)
    assert PreTrainedTokenizerFast.from_pretrained.__func__ is PreTrainedTokenizerBase.from_pretrained.__func__


def test_a_pickled_result_names_what_transformers_own_does():
    def names(tok):
        operations = pickletools.genops(pickle.dumps(tok([zoo.TEXT, "a"], truncation=True, max_length=9), 2))
        return {name for operation, name, _ in operations if operation.name == "GLOBAL"}

    assert "tokenizers Encoding" in assert_same(pair(), names)
