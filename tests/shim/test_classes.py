"""Every fast tokenizer class in transformers, built over a small vocabulary."""

import copy
import importlib
import inspect
import json
import pickle
from pathlib import Path

import pytest
import tokpool
import transformers
import zoo
from model_classes import build
from racing import frequent_switches, while_reading  # noqa: F401
from same import assert_same, plain
from tokenizers import normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

# Classes that cannot be built here, and why.
UNBUILT = {
    "CpmTokenizerFast": "needs a SentencePiece model file",
}
# Classes that are not on the fast path, and why.
SLOW = {
    "RoFormerTokenizer": "its pre_tokenizer is Python code",
}
WORDS = ["The", "harbour", "lists", "14", "barges"]
BOXES = [[i, i, 9, 9] for i in range(5)]


def fast_classes():
    root, found = Path(transformers.__file__).parent, set()
    for file in root.glob("models/*/tokenization_*.py"):
        if any(name in file.read_text("utf-8") for name in ("TokenizersBackend", "TokenizerFast", "BertTokenizer")):
            module = importlib.import_module(f"transformers.models.{file.parent.name}.{file.stem}")
            found |= {
                cls
                for cls in vars(module).values()
                if inspect.isclass(cls) and issubclass(cls, PreTrainedTokenizerFast)
            }
    return sorted(found - {PreTrainedTokenizerFast}, key=lambda cls: cls.__name__)


def calls(name):
    options = {"padding": "max_length", "truncation": True, "max_length": 24}
    if name.startswith(("Layout", "Udop")):
        yield lambda tok: tok(WORDS, boxes=BOXES, word_labels=[1, 2, 3, 4, 5], **options)
        yield lambda tok: tok(["who?", "what?"], [WORDS, WORDS[:2]], boxes=[BOXES, BOXES[:2]], **options)
    elif name.startswith("Markup"):
        yield lambda tok: tok([WORDS], xpaths=[["/html/body"] * 5], **options)
    elif name.startswith("DPRReader"):
        yield lambda tok: tok("who?", "The log", zoo.TEXT, **options)
    else:
        yield lambda tok: tok(zoo.TEXT)
        yield lambda tok: tok([zoo.TEXT, "a"], ["b", zoo.TEXT], **options)
        yield lambda tok: tok.encode(zoo.TEXT + tok.pad_token, **options)
    if "Luke" in name:
        yield lambda tok: tok("The harbour lists", entity_spans=[(4, 11)], **options)
    if name.startswith(("Nllb", "MBart", "Seamless")):
        yield lambda tok: tok("The log", text_target="Le livre", **options)
    if name.startswith("CodeLlama"):
        yield lambda tok: tok("def total(<FILL_ME>): return")
    yield lambda tok: tok.tokenize("The harbour lists 14 barges")
    yield lambda tok: [tok.decode(list(range(3, 60)), skip_special_tokens=skip) for skip in (False, True)]


@pytest.mark.parametrize("cls", fast_classes(), ids=lambda cls: cls.__name__)
def test_a_class_gives_stock_results_alone_copied_and_under_threads(cls):
    if cls.__name__ in UNBUILT:
        pytest.skip(UNBUILT[cls.__name__])
    tok = tokpool.wrap(build(cls), strict=True)
    assert (isinstance(tok, cls), type(tok).__name__) == (True, cls.__name__)
    found = tokpool.info(tok)
    assert found["reason"] == SLOW[cls.__name__] if cls.__name__ in SLOW else found["path"] == "fast", found["reason"]
    lanes = [(call, plain(call(build(cls)))) for call in calls(cls.__name__)]

    def check(tok=tok):
        for call, want in lanes:
            assert plain(call(tok)) == want

    check(), check(copy.deepcopy(tok)), check(pickle.loads(pickle.dumps(tok)))
    while_reading(check, lambda: [check() for _ in range(3)], readers=2)


def test_nllb_source_races_target_mode():
    reference = build(transformers.NllbTokenizer)
    tok = tokpool.wrap(reference)
    source, target = reference("The log")["input_ids"], reference(text_target="The log")["input_ids"]
    assert source != target

    def read():
        assert tok("The log")["input_ids"] == tok.encode("The log") == source

    def write():
        assert all(tok(text_target="The log")["input_ids"] == target for _ in range(500))

    while_reading(read, write)
    tok.src_lang = reference.src_lang = "deu_Latn"
    assert assert_same((reference, tok), lambda t: t.encode("The log")) != source


class Unknown(PreTrainedTokenizerFast):
    """Remote code at its worst: it edits the backend in each call, and then calls it directly."""

    def _encode_plus(self, text, lower=False, **kwargs):
        self._tokenizer.normalizer = normalizers.Lowercase() if lower else None
        self._tokenizer.enable_truncation(5 if lower else 9)
        return {"input_ids": self._tokenizer.encode(text).ids}

    def shout(self):
        self.backend_tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()


def test_an_unknown_subclass_is_safe_under_threads_and_keeps_its_own_changes():
    reference = Unknown(tokenizer_object=zoo.SHAPES["qwen"][1]())
    tok = tokpool.wrap(reference)
    want = {lower: reference.encode(zoo.TEXT.upper(), lower=lower) for lower in (False, True)}

    def check(lower):
        assert tok.encode(zoo.TEXT.upper(), lower=lower) == want[lower]

    while_reading(lambda: check(True), lambda: [check(False) for _ in range(200)])
    tok.shout()
    assert json.loads(tok.backend_tokenizer.to_str())["pre_tokenizer"]["type"] == "Whitespace"
