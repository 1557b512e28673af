"""Stands in for vLLM's kernels: transformers runs the real weights, one request at a time, and decodes greedily."""

from typing import Any, NamedTuple

import torch
import xgrammar
from echo_worker import TOP, EchoWorker
from transformers import AutoModelForCausalLM, DynamicCache
from vllm.v1.outputs import LogprobsLists, LogprobsTensors, ModelRunnerOutput


class Sequence(NamedTuple):
    ids: list[int]
    cache: DynamicCache
    params: Any


def ranked(logits, chosen, count):
    """As vLLM wants logprobs: each chosen id beside the likeliest ones, their values, and the chosen id's rank."""
    logprobs = logits.log_softmax(-1)
    ids = torch.column_stack([chosen, logprobs.topk(count).indices])
    values = logprobs.take_along_dim(ids, -1)
    return ids.int(), values, (logprobs >= values[:, :1]).count_nonzero(-1).int()


class WeightsWorker(EchoWorker):
    def load_model(self, **_):
        self.model = AutoModelForCausalLM.from_pretrained(self.model_config.model, dtype="float32")
        self.model.requires_grad_(False)
        self.sequences = {}

    def execute_model(self, step):
        running = {request: each for request, each in self.sequences.items() if request not in step.finished_req_ids}
        for new in step.scheduled_new_reqs:
            running[new.req_id] = Sequence([*new.prompt_token_ids], DynamicCache(), new.sampling_params)
        self.sequences, self.next_logits, self.prompt_logprobs = running, {}, {}
        for request, count in step.num_scheduled_tokens.items():
            ids, cache, params = running[request]
            assert cache.get_seq_length() + count == len(ids), "the tests' prompts fit one step"
            logits = self.model(torch.tensor([ids[-count:]]), past_key_values=cache).logits[0]
            self.next_logits[request] = logits[-1]
            if count == len(ids) and params.prompt_logprobs is not None:
                found = ranked(logits[:-1], torch.tensor(ids[1:]), params.prompt_logprobs)
                self.prompt_logprobs[request] = LogprobsTensors(*found)
        # Given nothing, vLLM goes on to `sample_tokens`.
        return None if self.next_logits else ModelRunnerOutput([], [])

    def sample_tokens(self, grammar):
        raw = torch.stack([*self.next_logits.values()])
        for row, request in enumerate(grammar.structured_output_request_ids if grammar else ()):
            mask = torch.tensor(grammar.grammar_bitmask[row])
            xgrammar.apply_token_bitmask_inplace(self.next_logits[request], mask, backend="cpu")
        chosen = [self.choose(self.sequences[request], logits) for request, logits in self.next_logits.items()]
        logprobs = LogprobsLists(*(part.numpy() for part in ranked(raw, torch.tensor(chosen), TOP - 1)))
        return ModelRunnerOutput([*self.next_logits], [[id] for id in chosen], logprobs, self.prompt_logprobs)

    def choose(self, sequence, logits):
        for *start, last in sequence.params.bad_words_token_ids or ():
            if not start or sequence.ids[-len(start) :] == start:
                logits[last] = -torch.inf
        sequence.ids.append(logits.argmax().item())
        return sequence.ids[-1]
