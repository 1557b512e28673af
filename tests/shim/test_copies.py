"""Copies, pickles and saved folders."""

import copy
import functools
import gc
import json
import pickle
import pkgutil
import re
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
import tokpool
import zoo
from same import compares
from tokpool import _native, _stored
from tokpool._shim import derived
from transformers import AutoTokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer

# Repeated letters end in ties, which the last digit of a Unigram score decides.
TEXTS = [zoo.TEXT, *(letter * count for letter in "abcdefghijklmnopqrstuvwxyz" for count in range(2, 12))]


@pytest.mark.parametrize("name", ["gpt2", "t5", "bert", "mistral", "word suffix"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda tok: pickle.loads(pickle.dumps(tok))], ids=["deep", "pickle"])
def test_a_copy_gives_the_same_ids_and_is_independent(name, clone):
    reference, tok = zoo.pair(name)
    twin = clone(clone(tok))
    twin.add_special_tokens({"pad_token": "<only here>"})
    twin.backend_tokenizer.no_padding()
    twin.refresh()
    assert type(twin) is type(tok)
    assert twin(TEXTS)["input_ids"] == reference(TEXTS)["input_ids"]
    assert (len(twin) - 1, tok.pad_token) == (len(tok), reference.pad_token)


def test_deep_copies_share_the_vocabulary_until_one_may_edit_it(tmp_path):
    _, tok = zoo.fresh_pair("qwen")
    twin, before = copy.deepcopy(tok), tok.encode(zoo.TEXT)
    assert _native.plan(twin).snapshot.engine is _native.plan(tok).snapshot.engine
    tok.backend_tokenizer.model.dropout = 1.0
    twin.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).encode(zoo.TEXT) == before
    assert twin.backend_tokenizer.model.dropout is None
    assert twin.encode(zoo.TEXT) == before != tok.encode(zoo.TEXT)


def test_what_a_user_sets_on_the_backend_is_copied():
    _, tok = zoo.fresh_pair("qwen")
    tok.backend_tokenizer.enable_truncation(5)
    tok.backend_tokenizer.enable_padding(length=7)
    for twin in (copy.deepcopy(tok), pickle.loads(pickle.dumps(tok))):
        assert twin.backend_tokenizer.encode(zoo.TEXT).attention_mask == [1] * 5 + [0] * 2


def test_shallow_copies_share_added_tokens_but_not_settings():
    _, tok = zoo.fresh_pair("qwen")
    twin = copy.copy(tok)
    twin.add_tokens(["<both>"])
    twin.padding_side = "left"
    assert (tok.encode("<both>"), tok.padding_side) == ([len(tok) - 1], "right")


def test_a_call_leaves_no_trace(tmp_path):
    tok = tokpool.from_pretrained(zoo.HUB["bert"])
    before = pickle.dumps(tok)
    tok("too long " * 600)
    tok(["a b c d", "e"], truncation=True, max_length=4, padding=True, return_overflowing_tokens=True)
    assert pickle.dumps(tok) == before
    tok.save_pretrained(tmp_path)
    saved, loaded = (
        json.loads((tmp_path / "tokenizer.json").read_text("utf-8")),
        AutoTokenizer.from_pretrained(tmp_path),
    )
    assert (saved["truncation"], saved["padding"]) == (None, None)
    assert type(loaded) is type(zoo.pair("bert")[0])
    assert loaded.encode(zoo.TEXT) == tok.encode(zoo.TEXT)


def test_the_class_loads_builds_and_pickles_like_the_original():
    reference, tok = zoo.pair("t5")
    cls = type(tok)
    assert (cls.__name__, isinstance(tok, type(reference))) == (type(reference).__name__, True)
    assert pickle.loads(pickle.dumps(cls)) is cls
    assert cls.from_pretrained(zoo.HUB["t5"])(TEXTS)["input_ids"] == reference(TEXTS)["input_ids"]
    trained = zoo.pair("bert")[1].train_new_from_iterator([zoo.TEXT], 200, show_progress=False)
    assert tokpool.info(trained)["path"] == "fast"
    assert trained.tokenize("barges") == ["barges"]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("data/format-*.pickle")), ids=lambda path: path.stem
)
def test_a_pickle_of_every_format_opens(path):
    tok = pickle.loads(path.read_bytes())
    assert dict(tok(["Red boats <new>", "red"], padding=True, return_token_type_ids=False)) == {
        "input_ids": [[2, 5, 6, 7, 8, 3], [0, 0, 0, 2, 5, 3]],
        "attention_mask": [[1, 1, 1, 1, 1, 1], [0, 0, 0, 1, 1, 1]],
    }


def test_attributes_that_repeat_the_model_are_made_when_they_are_read():
    reference = Qwen2Tokenizer(vocab={"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3}, merges=[("a", "b")])
    tok = tokpool.wrap(reference)
    assert not {"_vocab", "_merges"} & vars(tok).keys()
    before = pickle.dumps(vars(tok)[derived.KEY])
    clone = copy.copy(tok)
    vars(clone).update(copy.deepcopy(vars(tok)))
    for each in (tok, clone, copy.deepcopy(tok), pickle.loads(pickle.dumps(tok))):
        assert (each._vocab, each._merges) == (reference._vocab, reference._merges)
    assert pickle.dumps(vars(tok)[derived.KEY]) == before
    tok._vocab["edited"] = 9
    assert pickle.loads(pickle.dumps(tok))._vocab == reference._vocab | {"edited": 9}


def test_a_pickle_from_a_later_release_says_so():
    tok = zoo.pair("qwen")[1]
    with pytest.raises(pickle.UnpicklingError, match=r"format 99.*upgrade"):
        copy.copy(tok).__setstate__(tok.__getstate__() | {"format": 99})


def test_a_tokenizer_is_freed_even_in_a_cycle():
    _, tok = zoo.fresh_pair("qwen")
    tok.itself = tok
    tok.encode("arms the handle")
    alive = weakref.ref(tok)
    del tok
    gc.collect()
    assert alive() is None


REMOTE_CODE = """
from transformers import PreTrainedTokenizerFast

class FerryTokenizer(PreTrainedTokenizerFast):
    pier = 4
"""


@pytest.mark.parametrize("target", [".", "elsewhere"])
def test_saving_remote_code_saves_the_models_own(target, tmp_path):
    zoo.pair("qwen")[0].save_pretrained(tmp_path)
    (tmp_path / "tokenization_ferry.py").write_text(REMOTE_CODE)
    config, names = tmp_path / "tokenizer_config.json", {"AutoTokenizer": [None, "tokenization_ferry.FerryTokenizer"]}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tokenizer_class": "Ferry", "auto_map": names}))
    AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True).save_pretrained(tmp_path / "plain")
    tokpool.from_pretrained(tmp_path, trust_remote_code=True).save_pretrained(tmp_path / target)
    want, got = ({f.name: f.read_bytes() for f in (tmp_path / n).glob("*.*")} for n in ("plain", target))
    assert got == want
    assert got["tokenization_ferry.py"] == REMOTE_CODE.encode()


def test_a_files_own_truncation_and_padding_are_saved_again(tmp_path):
    plain = zoo.load("qwen")
    plain.backend_tokenizer.enable_truncation(7)
    plain.backend_tokenizer.enable_padding(length=9, pad_id=3, pad_token="<pad>")
    plain.save_pretrained(tmp_path)
    want = json.loads((tmp_path / "tokenizer.json").read_text("utf-8"))
    for tok in (tokpool.from_pretrained(tmp_path), tokpool.wrap(AutoTokenizer.from_pretrained(tmp_path))):
        assert len(tok.encode(zoo.TEXT)) > 9 > len(tok.encode(zoo.TEXT, truncation=True, max_length=3))
        tok.save_pretrained(tmp_path / "again")
        got = json.loads((tmp_path / "again/tokenizer.json").read_text("utf-8"))
        assert (got["truncation"]["max_length"], got["padding"]) == (7, want["padding"])


class SelfPickling(PreTrainedTokenizerFast):
    def __reduce__(self):
        return rebuilt, (type(self), self.backend_tokenizer.to_str())


def rebuilt(cls, text):
    tok = cls(tokenizer_object=zoo.Tokenizer.from_str(text))
    tok.was_rebuilt = True
    return tok


def test_a_class_that_pickles_itself_still_does():
    tok = tokpool.wrap(SelfPickling(tokenizer_object=zoo.SHAPES["qwen"][1]()))
    tok.add_tokens(["<new>"])
    for twin in (pickle.loads(pickle.dumps(tok)), copy.deepcopy(tok)):
        assert (twin.was_rebuilt, type(twin), twin.encode("a<new>")) == (True, type(tok), tok.encode("a<new>"))


def test_nothing_stored_names_the_generated_class():
    tok, own = zoo.pair("bert")[1], tokpool.wrap(SelfPickling(tokenizer_object=zoo.SHAPES["qwen"][1]()))
    for stored in (tok, own, tok.encode, tok("a b")):
        assert b"_subclass" not in pickle.dumps(stored)
    assert pickle.loads(pickle.dumps(tok.encode.__func__))(tok, "a b") == tok.encode("a b")


def test_a_generated_class_is_found_by_the_name_in_old_pickles():
    name = b"ctokpool._subclass\ntransformers/models/bert/tokenization_bert:BertTokenizer\n."
    assert pickle.loads(name) is type(zoo.pair("bert")[1])


def test_a_deep_copy_does_not_slow_its_source_but_a_held_model_is_still_watched():
    plain, tok = zoo.load("gpt2"), tokpool.from_pretrained(zoo.HUB["gpt2"])
    copies = [copy.deepcopy(tok), copy.deepcopy(tok)]
    assert copies[1].backend_tokenizer.model
    tok.add_tokens(["<new>"])
    assert not compares(tok)
    models = [each.backend_tokenizer.model for each in (plain, tok)]
    assert compares(tok)
    for model in models:
        model.dropout = 1.0
    assert tok.encode("barges") == plain.encode("barges") != copies[0].encode("barges")


class Segmenter:
    def __init__(self):
        self.lock, self.gap = threading.RLock(), " "

    def cut(self, text):
        return text.split(self.gap)


def test_a_copy_shares_what_cannot_be_copied_whole_and_nothing_else():
    plain = zoo.load("qwen")
    plain.segmenter, plain._vocab, plain.backend = Segmenter(), {"mine": 1}, plain.backend_tokenizer
    plain.cut, plain.first = plain.segmenter.cut, {"x": 1, "lock": threading.Lock(), "y": 2}
    plain.second, before = plain.first, plain.encode(zoo.TEXT)
    for tok in (tokpool.wrap(plain), copy.deepcopy(tokpool.wrap(plain))):
        assert (list(tok.second), tok.cut("a b")) == (["x", "lock", "y"], ["a", "b"])
        tok._vocab["new"], tok.backend.model.dropout = 2, 1.0
        assert tok.encode(zoo.TEXT) != before
    assert (plain._vocab, plain.encode(zoo.TEXT)) == ({"mine": 1}, before)


def test_a_vocabulary_that_was_read_is_each_copys_own():
    tok = tokpool.wrap(Qwen2Tokenizer(vocab={"a": 0, "<|endoftext|>": 1}, merges=[]))
    copy.deepcopy(tok)._vocab["edited"] = 9
    assert "edited" not in tok._vocab


@pytest.mark.parametrize("name", [name for name in _stored.PLACES if "vllm" not in name])
def test_each_stored_name_is_found_and_is_the_one_that_is_written(name):
    stored = "c{}\n{}\n.".format(*name.split(":")).encode()
    found = pickle.loads(stored)
    assert found is pkgutil.resolve_name(_stored.PLACES[name])
    assert found is functools.reduce(getattr, re.split("[.:]", name)[1:], tokpool)
    assert pickle.dumps(found, 0).replace(b"p0\n", b"") == stored or name == "tokpool._load:_blank"


@pytest.mark.slow
def test_a_module_that_is_gone_is_found_before_tokpool_is_imported():
    code = "import pickle; print(pickle.loads(b'ctokpool._ranks.tokenizer\\nrestore\\n.').__name__)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "restore\n"
