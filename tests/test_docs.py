"""The manual's Python examples run, with the assertions that they contain."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert any("assert " in block for block in blocks)
    exec("\n".join(blocks), {"__name__": "example"})
