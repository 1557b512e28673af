"""Whose chat turns a call may reuse."""

import contextlib
from collections.abc import Iterator

from tokpool import _native


@contextlib.contextmanager
def cache_scope(key: str) -> Iterator[None]:
    """Calls in the block reuse the ids of chat turns from calls with an equal key, such as a tenant's id.

    It follows the context, as a `ContextVar` does.
    """
    if not isinstance(key, str):
        raise TypeError(f"the key of a cache scope must be a str, not {type(key).__name__}")
    variable = _native.scope_variable()
    before = variable.set(_native.scope_number(str.encode(key, errors="surrogatepass")))
    try:
        yield
    finally:
        variable.reset(before)
