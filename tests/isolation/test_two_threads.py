"""Two threads enter and leave methods and overrides, and make changes, in any order. Queues keep them in step.

Each must see what a plain tokenizer gives after the changes that had been passed on when its method began, and its own.
"""

import contextlib
import itertools
import queue
from concurrent.futures import Future, ThreadPoolExecutor

import tokpool
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from own_class import WAYS, plain, state
from tokenizers import normalizers, processors


def count(tok, _):
    tok.calls += 1


def template(n):
    return processors.TemplateProcessing("$A end", special_tokens=[("end", n)])


# Each takes a number that is new, so that it changes something.
OF_ATTRIBUTES = {
    "length": lambda tok, n: setattr(tok, "model_max_length", 100 + n),
    "note": lambda tok, n: setattr(tok, "note", n),
    "count": count,
    "eos token": lambda tok, n: setattr(tok, "eos_token", f"<e{n}>"),
    "extra tokens": lambda tok, n: setattr(tok, "extra_special_tokens", [f"<x{n}>"]),
}
OF_THE_BACKEND = {
    "truncation": lambda tok, n: tok.backend_tokenizer.enable_truncation(3 + n),
    "padding": lambda tok, n: tok.backend_tokenizer.enable_padding(length=n),
    "normalizer": lambda tok, n: setattr(tok.backend_tokenizer, "normalizer", normalizers.Replace("A", "c" * n)),
    "post-processor": lambda tok, n: setattr(tok.backend_tokenizer, "post_processor", template(n)),
}
CHANGES = (OF_ATTRIBUTES | OF_THE_BACKEND) | {
    "token": lambda tok, n: tok.add_tokens([f"<t{n}>"]),
    "special token": lambda tok, n: tok.add_tokens([f"<t{n}>"], special_tokens=True),
    "pad token": lambda tok, n: setattr(tok, "pad_token", f"<t{n}>"),
}


class LeftByError(Exception):
    pass


class Actor:
    def __init__(self, tok):
        self.tok, self.thread, self.steps = tok, ThreadPoolExecutor(1), queue.SimpleQueue()
        self.method = None
        # Inside a method: the numbers of common changes that it may have taken over, and its own changes.
        self.starts, self.own = [], []

    def enter(self, way):
        self.method = self.thread.submit(WAYS[way], self.tok, self.obey)
        self.do(lambda _: None)

    def obey(self, tok):
        while (order := self.steps.get()) is not None:
            if order is LeftByError:
                raise LeftByError
            step, answer = order
            try:
                answer.set_result(step(tok))
            except Exception as error:
                answer.set_exception(error)

    def do(self, step):
        if self.method is None:
            return self.thread.submit(step, self.tok).result(30)
        self.steps.put((step, answer := Future()))
        return answer.result(30)

    def leave(self, by_error=False):
        self.steps.put(LeftByError if by_error else None)
        with contextlib.suppress(LeftByError):
            self.method.result(30)
        self.method = None


def after(changes):
    tok = plain()
    for name, n in changes:
        CHANGES[name](tok, n)
    return state(tok)


class TwoThreads(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        tok = tokpool.wrap(plain())
        assert tok.backend_tokenizer  # it gets a model of its own now, and not in the middle of a method
        self.actors, self.common, self.numbers = [Actor(tok), Actor(tok)], [], itertools.count(1)

    def teardown(self):
        for actor in self.actors:
            if actor.method:
                actor.leave()
            actor.thread.shutdown()

    @rule(who=st.sampled_from([0, 1]), way=st.sampled_from(list(WAYS)), by_error=st.booleans())
    def enter_or_leave(self, who, way, by_error):
        actor = self.actors[who]
        if actor.method:
            actor.leave(by_error)
            self.common += actor.own
        else:
            actor.enter(way)
        actor.starts, actor.own = [len(self.common)], []

    @rule(who=st.sampled_from([0, 1]), name=st.sampled_from([*OF_ATTRIBUTES, *OF_THE_BACKEND]))
    def change(self, who, name):
        actor, other, n = self.actors[who], self.actors[1 - who], next(self.numbers)
        actor.do(lambda tok: CHANGES[name](tok, n) and None)
        (actor.own if actor.method else self.common).append((name, n))
        if not actor.method and name in OF_THE_BACKEND:
            # Nothing tells who has edited the common backend, so a method that may hold it takes that over.
            other.starts.append(len(self.common))

    @rule(who=st.sampled_from([0, 1]), as_pad_token=st.booleans())
    def add_a_token(self, who, as_pad_token):
        actor, n = self.actors[who], next(self.numbers)
        token = f"<t{n}>"
        actor.do(lambda tok: tok.add_special_tokens({"pad_token": token}) if as_pad_token else tok.add_tokens([token]))
        # It is everyone's at once, with the normalizer that decides what it matches.
        self.common += [change for change in actor.own if change[0] == "normalizer"]
        actor.own = [change for change in actor.own if change[0] != "normalizer"]
        self.common.append(("special token" if as_pad_token else "token", n))
        (actor.own if actor.method else self.common).extend([("pad token", n)] * as_pad_token)
        actor.starts = [len(self.common)]

    @invariant()
    def each_sees_one_state(self):
        for actor in self.actors:
            starts = actor.starts if actor.method else [len(self.common)]
            got, wanted = actor.do(state), [after(self.common[:start] + actor.own) for start in starts]
            if any(name == "count" for name, _ in actor.own):
                # What others have added to a count shows only on return.
                got, *wanted = ({**each, "attributes": each["attributes"][::3]} for each in (got, *wanted))
            assert got in wanted


TestTwoThreads = TwoThreads.TestCase
TestTwoThreads.settings = settings(max_examples=60, stateful_step_count=14)
