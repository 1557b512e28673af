"""Stands in for SGLang's kernels, which are not on PyPI. Its code for a plain CPU imports them, and calls none."""


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)

    def kernel(*args, **kwargs):
        raise NotImplementedError(f"SGLang called its kernel {name}")

    return kernel
