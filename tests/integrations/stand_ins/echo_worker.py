"""Stands in for the model: a request's output is its own prompt, token by token."""

import numpy as np
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

TOP = 6


class EchoWorker(WorkerBase):
    def init_device(self):
        self.prompts = {}

    def load_model(self, **_):
        pass

    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def initialize_from_config(self, _):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self):
        return ("generate",)

    def reset_encoder_cache(self):
        pass

    def execute_model(self, step):
        for request in step.finished_req_ids:
            self.prompts.pop(request, None)
        new, cached = step.scheduled_new_reqs, step.scheduled_cached_reqs
        self.prompts |= {request.req_id: request.prompt_token_ids for request in new}
        done = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        done |= {request.req_id: request.num_computed_tokens for request in new}
        requests, sampled = list(step.num_scheduled_tokens), []
        for request in requests:
            prompt = self.prompts[request]
            place = done[request] + step.num_scheduled_tokens[request] - len(prompt)
            sampled.append([prompt[place % len(prompt)]] if place >= 0 else [])
        first = np.array([ids[0] if ids else 0 for ids in sampled]).reshape(-1, 1)
        ids = np.hstack([first, first + np.arange(TOP - 1)])
        logprobs = LogprobsLists(ids, np.full(ids.shape, -0.5, np.float32), np.ones(len(ids), np.int32))
        self.output = ModelRunnerOutput(requests, sampled, logprobs)
        return self.output

    def sample_tokens(self, _):
        return self.output
