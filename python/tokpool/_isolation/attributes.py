"""The attributes that one method sees, and which of them it has changed."""

import dis
import functools
from types import CodeType
from typing import Any

from tokpool._state.parts import ABSENT

# transformers changes these in place. A key of the first, such as `(_TOKENS, "pad_token")`, is changed by itself.
_TOKENS, _EXTRA_TOKENS = "_special_tokens_map", "_extra_special_tokens"


class PrivateAttributes:
    def __init__(self, initial: dict[str, Any], values: dict[str, Any]) -> None:
        self._initial, self.values = initial, values
        # Each name that was assigned, and whether it was only ever added to.
        self._is_sum: dict[str, bool] = {}
        # Until then, only what is changed in place can differ.
        self.may_be_written = False

    def get(self, name: str) -> Any:
        return self.values.get(name, ABSENT)

    def initial(self, name: str) -> Any:
        return self._initial.get(name, ABSENT)

    def put(self, name: str, value: Any) -> None:
        self.may_be_written = True
        apply(self.values, {name: value})

    def assign(self, name: str, value: Any, *, is_sum: bool) -> None:
        self._is_sum[name] = is_sum and self._is_sum.get(name, True)
        self.put(name, value)

    def changes(self) -> dict[Any, Any]:
        initial, values = self._initial, self.values
        if self.may_be_written or any(initial.get(name) != values.get(name) for name in (_TOKENS, _EXTRA_TOKENS)):
            return _difference(initial, values)
        return {}

    def changes_to(self, common: dict[str, Any], cls: type) -> dict[Any, Any]:
        """The same for the attributes as they are now, so that additions keep what other threads have added."""
        changes = self.changes()
        for name in changes.keys() & common.keys():
            start, mine, theirs = self._initial.get(name, getattr(cls, name, 0)), changes[name], common[name]
            if self._is_sum.get(name) and type(theirs) in (int, float) and theirs != start:
                changes[name] = theirs + (mine - start)
            elif name == _EXTRA_TOKENS and name not in self._is_sum and mine[: len(start)] == start:
                changes[name] = theirs + [token for token in mine[len(start) :] if token not in theirs]
        return changes

    def follow(self, common: dict[str, Any]) -> None:
        """Takes over what the method has not itself written."""
        written = {*self.changes(), *self._is_sum}
        self.take_over({key: value for key, value in _difference(self._initial, common).items() if key not in written})

    def take_over(self, changes: dict[Any, Any]) -> None:
        apply(self.values, changes)
        apply(self._initial, changes)


def apply(attributes: dict[str, Any], changes: dict[Any, Any]) -> None:
    for key, value in changes.items():
        place, name = (attributes[_TOKENS], key[1]) if type(key) is tuple else (attributes, key)
        if value is ABSENT:
            place.pop(name, None)
        else:
            place[name] = value.copy() if name == _EXTRA_TOKENS else value


def _difference(before: dict[str, Any], after: dict[str, Any]) -> dict[Any, Any]:
    changes: dict[Any, Any] = dict.fromkeys(before.keys() - after.keys(), ABSENT)
    for name in [name for name, value in after.items() if value is not before.get(name, ABSENT)]:
        value, earlier = after[name], before.get(name, ABSENT)
        if name == _TOKENS and earlier is not ABSENT:
            if value != earlier:
                changes |= {(_TOKENS, key): token for key, token in _difference(earlier, value).items()}
        # An equal object is still another one, which someone may go on to change.
        elif type(value) is not type(earlier) or not _is_compared_by_value(name, value) or value != earlier:
            changes[name] = value
    return changes


def _is_compared_by_value(name: str, value: Any) -> bool:
    return name == _EXTRA_TOKENS or type(value) in (str, int, float)


@functools.lru_cache(256)
def adds(code: CodeType, offset: int) -> bool:
    """Whether the assignment there is made with `+=` or `-=`."""
    steps = [step for step in dis.get_instructions(code) if step.offset < offset and step.opname != "EXTENDED_ARG"]
    return len(steps) > 1 and steps[-2].opname == "BINARY_OP" and steps[-2].argrepr in ("+=", "-=")
