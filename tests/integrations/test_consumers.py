"""Libraries that take a transformers tokenizer give the same results with tokpool's."""

import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import datasets
import llguidance.hf
import numpy as np
import pytest
import tokpool
import torch
import transformers
import xgrammar
import zoo
from fastapi.testclient import TestClient
from masks import bytewise, calling
from PIL import Image
from racing import while_reading
from same import assert_same, plain
from sentence_transformers import SentenceTransformer
from tokenizers import normalizers
from tokenizers.decoders import DecodeStream

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def language_model():
    return transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


@pytest.mark.parametrize(
    ("text", "padding"), [("", False), ("", True), (zoo.TEXT, False), ([zoo.TEXT] * 2, False), ([zoo.TEXT, "a"], True)]
)
def test_torch_tensors(text, padding):
    kwargs = {"return_tensors": "pt", "padding": padding, "return_offsets_mapping": True, "return_length": True}
    for name in ("bert", "gpt2"):
        assert_same(zoo.pair(name), lambda tok: tok(text, **kwargs))
        assert_same(zoo.pair(name), lambda tok: tok.batch_decode(tok.encode(text, return_tensors="pt", padding=True)))
    assert assert_same(zoo.pair("bert"), lambda tok: tok.decode(list(torch.tensor([101, 2023]))))


def test_generation_pipeline(language_model):
    def generate(tok):
        pipeline = transformers.pipeline("text-generation", language_model, tokenizer=tok)
        return pipeline("The harbour", max_new_tokens=6, do_sample=False)

    before = tokpool.info(zoo.pair("gpt2")[1])["slow_calls"]
    assert assert_same(zoo.pair("gpt2"), generate)
    assert tokpool.info(zoo.pair("gpt2")[1])["slow_calls"] == before


def test_ner_pipeline():
    name = "dslim/bert-base-NER"
    model, reference = (
        transformers.AutoModelForTokenClassification.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )

    def entities(tok):
        tok.model_max_length = 12
        pipeline = transformers.pipeline("ner", model, tokenizer=tok, aggregation_strategy="first", stride=4)
        return pipeline("The ferry from Gdańsk reached Copenhagen, and then sailed for Oslo on Tuesday.")

    assert {"Copenhagen", "Oslo"} <= {
        entity["word"] for entity in assert_same((reference, tokpool.wrap(reference)), entities)
    }


def test_streamer_and_stop_strings(language_model):
    def generate(tok):
        streamer = transformers.TextIteratorStreamer(tok, timeout=120)
        kwargs = {
            "max_new_tokens": 30,
            "do_sample": False,
            "stop_strings": [" the"],
            "tokenizer": tok,
            "streamer": streamer,
        }
        threading.Thread(
            target=language_model.generate, kwargs={**tok("A barge is", return_tensors="pt"), **kwargs}
        ).start()
        return "".join(streamer)

    assert assert_same(zoo.pair("gpt2"), generate).endswith(" the")


def test_data_collator():
    assert assert_same(
        zoo.pair("bert"), lambda tok: transformers.DataCollatorWithPadding(tok)([tok("a"), tok(zoo.TEXT)])
    )


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("HuggingFaceTB/SmolVLM-256M-Instruct", {"text": "<image>What is it?", "images": [Image.new("RGB", (64, 48))]}),
        ("openai/whisper-tiny", {"text": "bonjour", "audio": np.zeros(1600), "sampling_rate": 16_000}),
    ],
)
def test_a_processor_shares_its_tokenizer_with_other_threads(name, inputs):
    processor = transformers.AutoProcessor.from_pretrained(name)

    def process():
        return {
            key: plain(value) for key, value in processor(**inputs, return_tensors="np").items() if "pixel" not in key
        }

    want, cut = process(), processor.tokenizer.encode(zoo.TEXT, truncation=True, max_length=7)
    tok = tokpool.wrap(processor.tokenizer)
    parts = {part: getattr(processor, part) for part in processor.get_attributes()}
    processor = type(processor)(
        **parts | {"tokenizer": tok}, **({"image_seq_len": processor.image_seq_len} if "VLM" in name else {})
    )

    def read():
        assert tok.encode(zoo.TEXT, truncation=True, max_length=7) == cut

    def write():
        assert [process() for _ in range(2)] == [want] * 2

    while_reading(read, write, readers=1)


def test_sentence_transformers():
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    want = model.encode([zoo.TEXT, "Barges"])
    model[0].processor = tokpool.wrap(model.tokenizer)
    assert tokpool.info(model.tokenizer)["path"] == "fast"
    assert np.array_equal(model.encode([zoo.TEXT, "Barges"]), want)
    assert tokpool.info(model.tokenizer)["slow_calls"] == {}
    model.tokenizer.backend_tokenizer.normalizer = normalizers.Replace("Barges", "ships")
    assert np.array_equal(model.encode("Barges"), model.encode("ships"))


@pytest.mark.parametrize("name", ["gpt2", "mistral"])
def test_grammar_libraries(name):
    def read(tok):
        info, guided = xgrammar.TokenizerInfo.from_huggingface(tok), llguidance.hf.from_tokenizer(tok)
        return info.decoded_vocab, info.dump_metadata(), guided.tokenize_str('{"a": 1}'), guided.eos_token

    assert assert_same(zoo.pair(name), read)


def test_the_tokenizers_packages_own_stream():
    tok, stream = zoo.pair("gpt2")[1], DecodeStream()
    assert "".join(stream.step(tok._tokenizer, id) or "" for id in tok.encode(zoo.TEXT)) == zoo.TEXT


def test_datasets_map_and_its_fingerprint():
    reference, tok = zoo.fresh_pair("bert")
    before, rows = datasets.fingerprint.Hasher.hash(tok), datasets.Dataset.from_dict({"text": [zoo.TEXT, "a"] * 4})
    tok([zoo.TEXT * 30, "a"], padding=True), tok(zoo.TEXT, truncation=True, max_length=5)
    assert datasets.fingerprint.Hasher.hash(tok) == before
    assert assert_same((reference, tok), lambda t: rows.map(lambda b: t(b["text"]), batched=True, num_proc=2).to_dict())
    tok.add_tokens(["<new>"])
    assert datasets.fingerprint.Hasher.hash(tok) != before


def test_the_ray_and_datasets_examples_give_transformers_ids(tmp_path):
    zoo.pair("smollm2")[0].save_pretrained(tmp_path)
    command = [
        ROOT / "tests/integrations/loopback_only.sh",
        sys.executable,
        ROOT / "benches/corpus.py",
        tmp_path,
        "--megabytes",
        "1",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert (done.returncode, done.stdout.count("| same")) == (0, 3), done.stderr[-3000:]


def test_the_example_server():

    client, reference = TestClient(runpy.run_path(str(ROOT / "examples/server.py"))["app"]), zoo.pair("smollm2")[0]
    assert (
        client.post("/tokenize", json={"text": zoo.TEXT * 99, "max_length": 9}).json() == reference.encode(zoo.TEXT)[:9]
    )
    bad = client.post("/count", content=json.dumps({"text": "\ud83e"}), headers={"content-type": "application/json"})
    assert (bad.status_code, client.get("/health").json()) == (422, "ok")
    assert "tokpool_texts_encoded_total 1.0" in client.get("/metrics").text


def test_tensors_are_torchs_own():
    tok = zoo.pair("qwen")[1]
    assert tok("a", return_tensors="pt")["input_ids"].resize_(50).shape == (50,)
    with torch.device("meta"):
        assert tok("a", return_tensors="pt")["input_ids"].device.type == "meta"
    assert tok.decode([torch.tensor([70]), torch.tensor([71])]) == [tok.decode(70), tok.decode(71)]


def test_a_tool_calling_data_set_is_encoded_after_a_split(tmp_path):
    source = (
        "{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.get('tool_calls') | tojson }}</s>"
    )
    tok = bytewise(source + "{% endfor %}{{ '<assistant>' if add_generation_prompt }}")[1]
    records = [{"messages": calling({f"to{n}": None}), "tools": [{f"tool{n}": n}]} for n in range(9)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = datasets.load_dataset("json", data_files=str(tmp_path / "a.jsonl"), split="train", cache_dir=tmp_path)
    train = rows.train_test_split(3, seed=1)["train"]
    got = train.with_format("arrow").map(tok.encode_arrow, batched=True).with_format(None)
    numbers = [next(iter(row["tools"][0].values())) for row in train]
    assert got["input_ids"][:] == [tok.encode_chat(**records[n]).ids for n in numbers] and len(numbers) == 6
