"""One thread's outermost method. Native code makes an `Isolation` for it when it needs one, and calls its methods."""

from collections.abc import Callable
from typing import Any

from tokpool import _native
from tokpool._isolation.attributes import PrivateAttributes, adds, apply
from tokpool._isolation.backend import PrivateBackend, lend, take_back
from tokpool._isolation.calls import CallWrites, users_frame
from tokpool._native import Attribute, Plan
from tokpool._state.attributes import attributes_of, declare
from tokpool._state.parts import ABSENT
from tokpool._state.plan import check_for, plan_of
from tokpool._state.shared import SharedBackend
from tokpool._state.snapshot import Snapshot


class Isolation:
    def __init__(
        self, tokenizer: Any, method: str, plan: Plan, initial: dict[str, Any], values: dict[str, Any], was_held: bool
    ) -> None:
        self._tokenizer, self._method, self.common_plan = tokenizer, method, plan
        self.attributes, self.call_writes = PrivateAttributes(initial, values), CallWrites()
        # Whether the method may be the author of an edit that is found in the common backend.
        self.may_hold_backend = was_held
        # There are several if the method assigns another backend.
        self._lent: dict[SharedBackend, PrivateBackend] = {}
        # The number that a `+=` is assigning, perhaps through a setter.
        self._sum: Any = ABSENT
        self._final_changes: dict[Any, Any] | None = None

    def private_backend(self) -> PrivateBackend:
        shared, snapshot = self._common()
        if shared not in self._lent:
            lend(shared, snapshot, self._method, self._lent)
        private = self._lent[shared]
        private.follow(snapshot)
        return private

    def expose(self) -> Any:
        """The private backend, for code that may edit and keep it."""
        shared, snapshot = self._common()
        if snapshot.borrows_model:
            shared.hand_out()
            self._catch_up()
        private = self.private_backend()
        private.may_be_edited = private.is_exposed = True
        return private.backend

    def snapshot(self) -> tuple[SharedBackend, Snapshot]:
        """With the method's own edits."""
        shared, snapshot = self._common()
        if (private := self._lent.get(shared)) and private.may_be_edited:
            private.follow(snapshot)
            return shared, private.read()
        return shared, snapshot

    def plan(self) -> Plan:
        (shared, snapshot), common = self.snapshot(), self.common_plan
        check = check_for(type(self._tokenizer), self.attributes.values)
        if snapshot is common.snapshot and check is common.code_check and not self.attributes.changes():
            return common
        return plan_of(shared, snapshot, check)

    def assign(self, inherited: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        """Around `__setattr__` and `__delattr__`, which end in `store` for a name that has been declared."""
        cls, name = type(self._tokenizer), arguments[0]
        token = name.removesuffix("_ids").removesuffix("_id")
        if token not in (*self._tokenizer.SPECIAL_TOKENS_ATTRIBUTES, "extra_special_tokens"):
            declare(cls, [name])
        member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)
        author, outer_sum = users_frame(self._tokenizer), self._sum
        if author and type(arguments[-1]) in (int, float) and adds(author.f_code, author.f_lasti):
            self._sum = arguments[-1]
        try:
            inherited(*arguments)
        finally:
            self._sum = outer_sum
        if member is not ABSENT and type(member) is not Attribute and not hasattr(member, "__set__"):
            # It hides a method, and has gone straight to the attributes that all threads see.
            self.attributes.take_over({name: attributes_of(self._tokenizer).get(name, ABSENT)})

    def store(self, name: str, value: Any = ABSENT) -> None:
        if users_frame(self._tokenizer):
            self.attributes.assign(name, value, is_sum=value is self._sum and value is not ABSENT)
        else:
            self.call_writes.write(self.attributes, name, lambda: self.attributes.put(name, value))

    def begin_call(self) -> CallWrites:
        outer, self.call_writes = self.call_writes, CallWrites(self._lent.values())
        return outer

    def end_call(self, outer: CallWrites | None) -> None:
        if self.call_writes is not outer:
            self.call_writes.undo()
            self.call_writes = outer or self.call_writes

    def pass_on_backend(self) -> None:
        if any(private.changes() for private in self._lent.values()):
            _native.write(self._tokenizer, self._pass_on_backend)

    def finish(self, result: Any) -> Any:
        """Makes the changes everyone's. After an interrupt it is called again."""
        self.call_writes.undo()
        changed, has_news = self.attributes.changes().keys(), any(private.has_news() for private in self._lent.values())
        is_plain = all(name in attributes_of(self._tokenizer) for name in changed)
        is_plain = is_plain and self.common_plan.code_check.written_whole.isdisjoint(changed)
        if has_news or len(changed) > 1 or not is_plain:
            _native.write(self._tokenizer, self._pass_on)
        elif changed:
            # One store needs no new state.
            _native.locked(_native.write_lock(), self._pass_on)
        result = self._tokenizer.__dict__ if result is self.attributes.values else self._for_everyone(result)
        for shared in list(self._lent):
            take_back(shared, self._lent)
        return result

    def _pass_on(self) -> None:
        common = attributes_of(self._tokenizer)
        if self._final_changes is None:
            changes = self.attributes.changes_to(common, type(self._tokenizer))
            self._final_changes = {key: self._for_everyone(value) for key, value in changes.items()}
        self._pass_on_backend(is_last=True)
        apply(common, self._final_changes)
        self.attributes.take_over(self._final_changes)
        self._final_changes = {}

    def _pass_on_backend(self, is_last: bool = False) -> None:
        for shared, private in self._lent.items():
            private.pass_on(shared, with_objects=is_last)

    def _for_everyone(self, value: Any) -> Any:
        return next((shared.hand_out() for shared, private in self._lent.items() if value is private.backend), value)

    def _common(self) -> tuple[SharedBackend, Snapshot]:
        """What the method's backend is without its private edits. It stays the same but for this thread's doing."""
        plan = self.common_plan
        if self.may_hold_backend:
            _native.common_plan(self._tokenizer)  # looks for edits
        if plan.shared.is_edited_since(plan.snapshot, by_anyone=self.may_hold_backend):
            plan = self._catch_up()
        backend = self.attributes.values["_tokenizer"]
        if backend is plan.shared.backend:
            return plan.shared, plan.snapshot
        other = plan.shared.other(backend)
        return other, _native.locked(_native.write_lock(), other.read)

    def _catch_up(self) -> Plan:
        plan, attributes, _ = _native.capture_common(self._tokenizer)
        self.attributes.follow(attributes)
        self.common_plan = plan
        return plan
