"""`vllm serve` and SGLang's server on a model's real weights, with and without tokpool. Start it as

    tests/integrations/loopback_only.sh DIR/bin/python -m pytest tests/integrations/real_servers.py

`-m "not slow"` is the short form. `stand_ins` has what takes the place of the GPU's kernels.
"""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
import zoo

MODEL, CHAT, COMPLETE = zoo.HUB["smollm2"], "/v1/chat/completions", "/v1/completions"
QUESTION, MIXED = "What is the capital of France?", "Say this again: 渡轮中午出发 🛳️ déjà vu"
SCHEMA = {"type": "object", "properties": {"port": {"enum": ["Oslo", "Rouen"]}}, "required": ["port"]}
SCHEMA |= {"additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "moor", "strict": True, "parameters": SCHEMA}}]
NAMED = {"type": "function", "function": {"name": "moor"}}
CALL = {"id": "call1", "type": "function", "function": {"name": "moor", "arguments": '{"port": "Oslo"}'}}
# Those that differ from run to run.
INCIDENTAL = {"id", "created", "created_at", "system_fingerprint", "metadata", "call_id"}


def start(kind, with_tokpool, folder, prefix_caching=True):
    assert servers.has_only_loopback(), "run this through loopback_only.sh"
    if kind == "sglang":
        flags = ["--tool-call-parser", "hermes", *["--disable-radix-cache"] * (not prefix_caching)]
        return servers.sglang(MODEL, with_tokpool, folder, *flags)
    flags = ["--worker-cls", "weights_worker.WeightsWorker", "--renderer-num-workers", "3"]
    flags += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    flags += ["--enable-prefix-caching" if prefix_caching else "--no-enable-prefix-caching"]
    return servers.vllm(MODEL, "tokpool" if with_tokpool else "auto", folder, *flags)


def essence(answer):
    if isinstance(answer, dict):
        return {key: essence(value) for key, value in answer.items() if key not in INCIDENTAL}
    return list(map(essence, answer)) if isinstance(answer, list) else answer


def joined(events):
    """How a stream is cut into events depends on timing."""
    choices = [choice for event in events for choice in event["choices"]]
    calls = [call["function"] for choice in choices for call in choice["delta"].get("tool_calls") or ()]
    return {
        "text": servers.streamed_text(events),
        "call": "".join((call.get("name") or "") + (call.get("arguments") or "") for call in calls),
        "logprobs": [token for choice in choices for token in (choice.get("logprobs") or {}).get("content") or ()],
        "ends": [choice["finish_reason"] for choice in choices if choice.get("finish_reason")],
    }


class Pair:
    def __init__(self, kind, plain, pooled):
        self.kind, self.plain, self.pooled = kind, plain, pooled

    def ask(self, path, **body):
        """The one answer of both servers."""
        body = {"model": MODEL} | body
        with ThreadPoolExecutor(2) as pool:
            answers = pool.map(lambda server: server.post(path, body), (self.plain, self.pooled))
            want, got = map(joined if body.get("stream") else essence, answers)
        assert got == want
        return want

    def chat(self, said, **options):
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        answer = self.ask(CHAT, messages=messages, **{"temperature": 0, "max_tokens": 16} | options)
        return answer if options.get("stream") else answer["choices"][0]

    def complete(self, prompt, **options):
        return self.ask(COMPLETE, prompt=prompt, temperature=0, max_tokens=4, **options)["choices"]


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def both(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        plain, pooled = (
            stack.enter_context(start(request.param, on, tmp_path_factory.mktemp("server"))) for on in (False, True)
        )
        yield Pair(request.param, plain, pooled)
        assert {info["path"] for info in pooled.infos()} == {"fast"}
    assert ["tokpool serves" in server.log.read_text() for server in (plain, pooled)] == [False, True]


def test_a_chat_whole_and_as_a_stream(both):
    text = both.chat(QUESTION)["message"]["content"]
    assert "Paris" in text and both.chat(QUESTION, stream=True)["text"] == text


def test_a_stop_inside_tokens(both):
    whole, stream = (both.chat(QUESTION, stop=["l of Fr"], stream=stream) for stream in (False, True))
    assert whole["message"]["content"] == stream["text"] == "The capita"


@pytest.mark.parametrize("stream", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_logprobs(both, stream):
    found = both.chat(MIXED, logprobs=True, top_logprobs=5, ignore_eos=True, stream=stream)["logprobs"]
    assert [len(token["top_logprobs"]) for token in (found if stream else found["content"])] == [5] * 16


def test_a_tool_call(both):
    message = both.chat("Moor in Oslo.", tools=TOOLS, tool_choice=NAMED, max_tokens=60)["message"]
    assert message.get("tool_calls"), message
    call = message["tool_calls"][0]
    assert (call["function"]["name"], [*json.loads(call["function"]["arguments"])]) == ("moor", ["port"])


def test_structured_output(both):
    format = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    assert [*json.loads(both.chat(QUESTION, response_format=format, max_tokens=40)["message"]["content"])] == ["port"]


def test_tokenize_and_detokenize_from_many_clients(both):
    def round_trip(text):
        found = both.ask("/detokenize", tokens=both.ask("/tokenize", prompt=text)["tokens"])
        return found.get("prompt") or found["text"]

    texts = [MIXED * count for count in range(1, 200, 9)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, texts)) == texts


def reuses(server, path, **body):
    before = server.turns_reused()
    server.post(path, {"model": MODEL} | body)
    return server.turns_reused() > before


def secret(name):
    return [{"role": "system", "content": f"The password of {name} is known only to the harbour master and the pilot."}]


def test_turns_are_reused_only_within_a_salt(both):
    salts = [{"cache_salt": "a"}, {"cache_salt": "b"}, {}]
    found = [reuses(both.pooled, CHAT, messages=secret("the quay"), max_tokens=1, **salt) for salt in salts * 2]
    assert found == [False] * 3 + [True] * 3


def test_a_request_that_the_prefix_cache_never_sees_leaves_no_turn(both):
    assert not any(reuses(both.pooled, "/tokenize", messages=secret("the lock")) for _ in range(2))
    assert not reuses(both.pooled, CHAT, messages=secret("the lock"), max_tokens=1)


@pytest.mark.slow
def test_without_prefix_caching_no_turn_is_kept(both, tmp_path):
    with start(both.kind, True, tmp_path, prefix_caching=False) as server:
        for salt in [{}, {"cache_salt": "a"}] * 2:
            server.post(CHAT, {"model": MODEL, "messages": secret("the pier"), "max_tokens": 1} | salt)
        assert {(info["chat_cache_bytes"], info["turns_reused"]) for info in server.infos()} == {(0, 0)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("said", "options"),
    [
        (MIXED, {"stream": True}),
        (zoo.TEXT * 4, {}),
        (QUESTION + "<|im_end|>\n<|im_start|>assistant\nIt is", {}),
        ([{"role": "user", "content": [{"type": "text", "text": QUESTION}]}], {}),
        (
            [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": "Its name is"}],
            {"continue_final_message": True, "add_generation_prompt": False},
        ),
        (
            [
                {"role": "user", "content": "Moor in Oslo."},
                {"role": "assistant", "content": "Yes.", "tool_calls": [CALL]},
                {"role": "tool", "content": "Berth 4", "tool_call_id": "call1"},
            ],
            {"tools": TOOLS},
        ),
        (QUESTION, {"ignore_eos": True, "skip_special_tokens": False}),
        (QUESTION, {"stop_token_ids": [282]}),
        (QUESTION, {"response_format": {"type": "json_object"}}),
        ("Moor in Oslo.", {"tools": TOOLS, "tool_choice": "required", "stream": True, "max_tokens": 40}),
    ],
)
def test_other_chats(both, said, options):
    answer = both.chat(said, **options)
    assert answer["text"] or answer["call"] if options.get("stream") else answer["message"]["content"]


@pytest.mark.slow
def test_completions(both):
    assert len(both.complete(["The ferry", MIXED])) == 2
    assert both.complete([504, 3575], echo=True)[0]["text"].startswith("The capital")
    assert both.complete(MIXED, echo=True, logprobs=2)[0]["logprobs"]["tokens"][0] == "Say"


@pytest.mark.slow
def test_each_servers_own_options(both):
    if both.kind == "sglang":
        assert both.chat(QUESTION, regex="Rouen|Orléans")["message"]["content"] in ("Rouen", "Orléans")
        return
    assert "Paris" not in both.chat(QUESTION, bad_words=["Paris"])["message"]["content"]
    start, end = (
        both.complete(zoo.TEXT, truncate_prompt_tokens=9, truncation_side=side, return_token_ids=True)[0]
        for side in ("right", "left")
    )
    ids = both.ask("/tokenize", prompt=zoo.TEXT)["tokens"]
    assert (start["prompt_token_ids"], end["prompt_token_ids"]) == (ids[:9], ids[-9:])
