"""Whose chat turns a call may reuse."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar

from tokpool import _native

# The scope's number, and the thread that entered it.
_entered: ContextVar[tuple[int, int]] = ContextVar("cache_scope")
_probe: ContextVar[object] = ContextVar("probe")


@contextlib.contextmanager
def cache_scope(key: str) -> Iterator[None]:
    """Calls in the block reuse the ids of chat turns from calls with an equal key, such as a tenant's id.

    It follows the context, as a `ContextVar` does, but no new thread starts in it.
    """
    if not isinstance(key, str):
        raise TypeError(f"the key of a cache scope must be a str, not {type(key).__name__}")
    _native.read_scopes_with(_current)
    before = _entered.set((_native.scope_number(str.encode(key, errors="surrogatepass")), threading.get_ident()))
    try:
        yield
    finally:
        _entered.reset(before)


def _current() -> int | None:
    number, thread = _entered.get((None, None))
    return None if thread not in (None, threading.get_ident()) and _is_threads_own_context() else number


def _is_threads_own_context() -> bool:
    """Without a GIL, that copies its maker's. A pool's thread would then keep one scope for all tenants."""
    own = getattr(threading.current_thread(), "_context", None)
    if own is None:
        return False
    before = _probe.set(mark := object())
    is_current = own.get(_probe) is mark
    _probe.reset(before)
    return is_current
