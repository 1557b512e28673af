"""What a method keeps to its own thread while it runs on the tokenizer itself, with no lock.

That is every method that `_methods.py` does not list. Its changes to the backend and to the settings that calls read
take effect for other threads when it returns. Attributes of its own are plain attributes.
"""

from collections.abc import Callable
from typing import Any

from tokpool import _native
from tokpool._fingerprints import check
from tokpool._native import Plan
from tokpool._state.package import Tokenizer
from tokpool._state.plan import plan_of
from tokpool._state.shared import SharedBackend, attributes_of
from tokpool._state.twin import Twin

# Where transformers keeps what is assigned as `pad_token`, `pad_token_id` and so on.
_TOKEN_STORES = ("_special_tokens_map", "_extra_special_tokens")


class Session:
    """Native code makes one for the outermost such method, and calls the methods here."""

    __slots__ = ("_assigned", "_shared", "_tokenizer", "_twin", "settings")

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.settings: dict[str, Any] = {}
        # An override that the method calls reads these as they were assigned, whatever other threads assign.
        self._assigned: dict[str, Any] = {}
        self._twin: Twin | None = None
        self._shared: SharedBackend

    def backend(self) -> Tokenizer:
        if self._twin is None:
            self._shared = _native.common_state(self._tokenizer).shared
            if self._shared.borrowed:
                self._shared.hand_out()
            self._twin = self._shared.lend()
            self.catch_up()
        assert self._twin is not None
        return self._twin.backend

    def lends(self, backend: object) -> bool:
        return self._twin is not None and self._twin.backend is backend

    def assign(self, store: Callable[[str, Any], None], name: str, value: Any) -> None:
        tokenizer, attributes = self._tokenizer, attributes_of(self._tokenizer)
        if not _is_setting(tokenizer, name):
            store(name, value)
            if name != "_tokenizer" and name in attributes:
                self._assigned[name] = attributes[name]
            return
        view = _native.view(tokenizer)
        private = attributes_of(view)
        before = {key: private[key].copy() for key in _TOKEN_STORES}
        setattr(view, name, value)
        changed = [name, *(key for key in _TOKEN_STORES if private[key] != before[key])]
        _let_methods_read_their_settings(type(tokenizer))
        self.settings |= {key: private[key] for key in changed if key in private}

    def overlay(self, plan: Plan, attributes: dict[str, Any]) -> Plan:
        """Turns the tokenizer's state, and a copy of its attributes, into this thread's."""
        attributes |= self._assigned | self.settings
        snapshot = self._twin.snapshot() if self._twin else plan.snapshot
        return plan if snapshot is plan.snapshot else plan_of(plan.shared, snapshot, plan.code_check)

    def publish(self) -> None:
        """Makes the changes so far everyone's."""
        twin, settings = self._twin, self.settings
        self._assigned = {}
        if not settings and not (twin and twin.is_edited()):
            return

        def change() -> None:
            attributes_of(self._tokenizer).update(settings)
            if twin:
                twin.pass_on(self._shared.backend)

        # The write would otherwise start by publishing the same.
        self._twin, self.settings = None, {}
        try:
            _native.write(self._tokenizer, change)
        finally:
            self._twin = twin

    def catch_up(self) -> None:
        """After a write, such as `add_tokens`, that the method has made."""
        plan = _native.common_state(self._tokenizer)
        if self._twin and self._shared is plan.shared:
            self._twin.follow(self._shared.backend, plan.snapshot)
        else:
            self._twin = None

    def finish(self, result: Any) -> Any:
        self.publish()
        if self._twin is None:
            return result
        if self.lends(result):
            result = self._shared.hand_out()
        keeping = [name for name, value in attributes_of(self._tokenizer).copy().items() if self.lends(value)]
        attributes_of(self._tokenizer).update({name: self._shared.hand_out() for name in keeping})
        self._shared.take_back(self._twin)
        return result


def _is_setting(tokenizer: Any, name: str) -> bool:
    if name in attributes_of(tokenizer):
        return name != "_tokenizer" and (name == "chat_template" or bool(check.watched([name])))
    token = name.removesuffix("_ids").removesuffix("_id")
    return token in tokenizer.SPECIAL_TOKENS_ATTRIBUTES or token == "extra_special_tokens"


def _let_methods_read_their_settings(cls: Any) -> None:
    """This slows every attribute of the class, so it is done only once one of its methods assigns a setting."""
    owner = next(base for base in cls.__mro__ if "_tokpool_original" in vars(base))
    if "__getattribute__" in vars(owner):
        return

    def __getattribute__(self: Any, name: str) -> Any:
        session = _native.session(self)
        if session and name in session.settings:
            return session.settings[name]
        return super(owner, self).__getattribute__(name)

    owner.__getattribute__ = __getattribute__
