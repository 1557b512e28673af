"""One rule for users' code, override or not: what it leaves changed lasts, and other threads see it on return."""

import copy
import functools
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import tokpool
import transformers
from model_classes import build
from own_class import WAYS, Own, backend, pair, plain, state
from same import assert_same, compares, is_native, qualifies
from tokenizers import Tokenizer, decoders, normalizers
from tokpool import _native
from transformers import PreTrainedTokenizerFast


@pytest.fixture(params=WAYS)
def inside(request):
    return WAYS[request.param]


def in_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result(30)


def swap_backend(tok):
    before, tok._tokenizer = tok._tokenizer, backend("bac")
    seen = state(tok)
    tok._tokenizer = before
    return seen


def patch_for_a_moment(tok):
    with mock.patch.object(tok, "_encode_plus", lambda *_, **__: {"input_ids": "patched"}):
        return tok.encode("a")


def edit_a_shallow_copy(tok):
    copy.copy(tok).add_tokens(["<t1>"])


def delete(tok):
    tok.note = 1
    del tok.note, tok.model_max_length
    tok.model_max_length = 50


def cut_around_a_direct_call(tok):
    held = tok._tokenizer
    held.enable_truncation(2)
    PreTrainedTokenizerFast._encode_plus(tok, "cdef")
    held.no_truncation()


def copy_with_an_edited_model(tok):
    tok._tokenizer.model.dropout = 1.0
    copied = copy.deepcopy(tok)
    tok._tokenizer.model.dropout = None
    return copied.encode("ab"), copied.backend_tokenizer.model.dropout


STEPS = [
    *(cut_around_a_direct_call, copy_with_an_edited_model),
    lambda tok: vars(tok).update(calls=5),
    *(swap_backend, patch_for_a_moment, edit_a_shallow_copy, delete),
    lambda tok: tok.add_special_tokens({"pad_token": "<t1>", "extra_special_tokens": ["<t2>"]}),
    lambda tok: tok._special_tokens_map.update(eos_token="a"),
    lambda tok: tok._extra_special_tokens.append("b"),
    lambda tok: object.__setattr__(tok, "padding_side", "left"),
    lambda tok: vars(tok).update(padding_side="left", note=[]),
    lambda tok: setattr(vars(tok)["_tokenizer"], "normalizer", normalizers.Lowercase()),
    lambda tok: setattr(tok._tokenizer.model, "dropout", 1.0),
    lambda tok: setattr(tok._tokenizer, "model", backend("bac").model),
    lambda tok: Tokenizer.add_tokens(tok._tokenizer, ["<t1>"]),
    lambda tok: decoders.DecodeStream().step(tok._tokenizer, 3),
    lambda tok: (setattr(tok, "eos_token", "a"), setattr(tok, "add_eos_token", True)),
    lambda tok: (setattr(tok._tokenizer, "normalizer", normalizers.Lowercase()), state(copy.deepcopy(tok))),
]


@pytest.mark.parametrize("steps", STEPS)
def test_it_sees_and_leaves_what_it_does_in_transformers(inside, steps):
    tokenizers = pair()
    assert_same(tokenizers, lambda tok: inside(tok, lambda self: (steps(self), state(self))))
    tokenizers[0].backend_tokenizer.no_truncation(), tokenizers[0].backend_tokenizer.no_padding()
    assert_same(tokenizers, state)
    assert not compares(tokenizers[1])


def test_it_runs_on_the_tokenizer_itself(inside):
    _, tok = pair()
    assert inside(tok, lambda self: self is tok)
    assert "__getattribute__" not in vars(type(tok))


def test_it_sees_its_own_edit_of_a_backend_that_was_fetched_earlier(inside):
    def steps(tok):
        held = tok.backend_tokenizer
        edit = functools.partial(setattr, held, "normalizer", normalizers.Lowercase())
        return inside(tok, lambda self: (self.encode("A"), edit(), self.encode("A"), self._tokenizer.encode("A").ids))

    assert_same(pair(), steps)


def test_others_see_nothing_until_it_returns(inside):
    def steps(tok):
        tok.note, tok.padding_side, tok.eos_token, tok.add_eos_token = 1, "left", "a", True
        return in_thread(lambda: (state(tok), tok.add_eos_token))

    reference, tok = pair()
    assert inside(tok, steps) == (state(reference), False)


def test_a_property_is_a_method_too():
    _, tok = pair()
    tok.steps = lambda self: (self._tokenizer.enable_truncation(1), in_thread(lambda: tok.backend_tokenizer.truncation))
    assert (tok.by_property[1], tok.backend_tokenizer.truncation["max_length"]) == (None, 1)


def test_an_override_of_a_write_may_wait_for_a_thread_that_writes():
    class Waiting(Own):
        def add_tokens(self, *args, **kwargs):
            in_thread(lambda: setattr(self, "note", 1))
            return super().add_tokens(*args, **kwargs)

    tokenizers = pair(Waiting)
    assert_same(tokenizers, lambda tok: (tok.add_special_tokens({"pad_token": "<t1>"}), state(tok)))


def test_a_value_that_was_looked_at_and_found_right_stays_so(inside):
    def padded(tok, side):
        if tok.padding_side != side:
            tok.padding_side = side
        time.sleep(0.001)
        return tok(["a", "cd"], padding=True)["attention_mask"][0]

    _, tok = pair()
    with ThreadPoolExecutor(8) as pool:
        masks = pool.map(lambda side: inside(tok, lambda self: padded(self, side)), ["left", "right"] * 50)
        assert list(masks) == [[0, 1], [1, 0]] * 50


def test_a_counter_keeps_each_threads_part_and_another_number_is_the_last_threads(inside):
    def count(tok):
        tok.calls += 1
        tok.note -= 2
        tok.model_max_length = min(tok.model_max_length, 512) - 2
        barrier.wait(30)

    (_, tok), barrier = pair(), threading.Barrier(4)
    tok.note = 0
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(inside, [tok] * 4, [count] * 4))
    assert (tok.calls, tok.note, tok.model_max_length) == (4, -8, 510)


def test_a_calls_options_end_with_it_even_where_an_override_applies_them():
    class Direct(Own):
        def _encode_plus(self, text, **kwargs):
            self.set_truncation_and_padding(kwargs["padding_strategy"], kwargs["truncation_strategy"], 2, 0, None, None)
            return {"input_ids": self._tokenizer.encode(text).ids}

    tokenizers = pair(Direct)
    assert assert_same(tokenizers, lambda tok: len(tok.encode("cdef", truncation=True, max_length=2))) == 2
    assert tokenizers[1].backend_tokenizer.truncation is None


def test_a_mode_that_users_code_and_transformers_both_switch_ends_as_in_transformers():
    class Hooked(transformers.NllbTokenizer):
        def _switch_to_target_mode(self):
            super()._switch_to_target_mode()

        def __call__(self, *args, language=None, **kwargs):
            self.src_lang = language or self.src_lang
            return super().__call__(*args, **kwargs)

    reference = build(transformers.NllbTokenizer)
    reference.__class__ = Hooked
    tokenizers = reference, tokpool.wrap(reference)
    for options in ({"text_target": "a"}, {"text": "a", "text_target": "a"}, {"text": "a", "language": "deu_Latn"}):
        assert_same(tokenizers, lambda tok, options=options: (dict(tok(**options)), tok.encode("a"), tok.prefix_tokens))


def test_a_generator_runs_as_its_callers_code():
    class Yielding(Own):
        def sides(self):
            self.padding_side = "left"
            yield in_thread(lambda: self.padding_side)

    assert list(pair(Yielding)[1].sides()) == ["left"]


@qualifies("encoding")
def test_a_call_inside_it_is_native(inside):
    def steps(tok):
        tok.note, tok._tokenizer.normalizer = 1, normalizers.Lowercase()
        return is_native(lambda: tok.encode("A"))

    assert inside(pair()[1], steps)


def test_errors_and_holders_leave_few_backends_to_compare(inside):
    _, tok = pair()
    shared = _native.plan(tok).shared
    for _ in range(20):
        with pytest.raises(ZeroDivisionError):
            inside(tok, lambda self: (held := self._tokenizer) and held.get_vocab_size() / 0)
    gc.collect()
    assert (compares(tok), shared.kept) == (False, [])
    holders = [inside(tok, lambda self: [self._tokenizer]) for _ in range(20)]
    tok.add_tokens(["<t1>"])
    assert len(shared.kept) == 2
    assert {held.encode("<t1>").ids[0] for [held] in holders} == {len(tok) - 1}


def test_an_attribute_of_one_tokenizer_is_none_of_another_or_of_the_class():
    (_, tok), other = pair(), tokpool.wrap(plain())
    tok.note = tok.calls = 1
    assert (hasattr(other, "note"), hasattr(type(tok), "note"), type(tok).calls, other.calls) == (False, False, 0, 0)
    with pytest.raises(AttributeError, match="note"):
        del other.note


def test_a_property_that_is_patched_onto_a_base_class_goes_before_the_attribute():
    tokenizers = pair()
    with mock.patch.object(transformers.PreTrainedTokenizerBase, "padding_side", property(lambda _: "left")):
        assert assert_same(tokenizers, state)["attributes"][0] == "left"


class Keeping(Own):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.raw, self._count = self._tokenizer, 0

    @functools.cached_property
    def size(self):
        return len(self)

    @property
    def count(self):
        return self._count

    @count.setter
    def count(self, value):
        self._count = value


def test_a_backend_that_the_constructor_kept_is_the_methods_own(inside):
    def steps(tok):
        tok._tokenizer.enable_truncation(1)
        seen = tok.raw.encode("cd").ids
        tok.raw.enable_truncation(2)
        return seen

    assert_same(pair(Keeping), lambda tok: (inside(tok, steps), tok.raw.truncation))


def test_a_cached_property_can_be_dropped(inside):
    def steps(tok):
        tok.add_tokens(["<t1>"])
        vars(tok).pop("size")
        return tok.size

    assert_same(pair(Keeping), lambda tok: (tok.size, inside(tok, steps), tok.size))


def test_additions_keep_those_of_another_thread(inside):
    def add(tok, token):
        tok.count += 1
        tok.add_special_tokens({"extra_special_tokens": [token]}, replace_extra_special_tokens=False)

    def steps(tok):
        inside(tok, lambda self: (add(self, "<t1>"), in_thread(lambda: add(tok, "<t2>"))))
        return tok.count, sorted(tok.extra_special_tokens)

    assert assert_same(pair(Keeping), steps) == (2, ["<t1>", "<t2>"])


def test_a_part_that_it_assigns_or_edits_stays_its_holders(inside):
    def steps(tok):
        part = normalizers.BertNormalizer(lowercase=True)
        for _ in range(3):
            inside(tok, lambda self, part=part: setattr(self._tokenizer, "normalizer", part))
        tok.add_tokens(["Cd"])
        inside(tok, lambda self: setattr(self._tokenizer.normalizer, "lowercase", False))
        seen = part.lowercase, tok.encode("Cd cd")
        part.lowercase = True
        return seen, tok.encode("Cd A")

    assert_same(tokenizers := pair(), steps)
    assert not compares(tokenizers[1])


def test_a_write_that_reaches_users_code_takes_no_lock():
    class Waiting(Own):
        def convert_ids_to_tokens(self, *args, **kwargs):
            in_thread(lambda: self.add_tokens(["<t1>"]))
            return super().convert_ids_to_tokens(*args, **kwargs)

    assert_same(pair(Waiting), lambda tok: (setattr(tok, "pad_token_id", 0), state(tok)))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_runs_the_classs_own_hooks(duplicate):
    class Forgetting(Own):
        def __getstate__(self):
            return vars(self) | {"note": "dropped"}

    assert assert_same(pair(Forgetting), lambda tok: state(duplicate(tok)))["attributes"][-1] == "dropped"
