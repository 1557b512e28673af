"""The manual's Python examples run, with the assertions that they contain. The integration tests run the recipes."""

import pytest
from manual import ROOT, examples


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/chats.md", "docs/corpora.md"])
def test_the_examples_run(page):
    program = examples(ROOT / page)
    assert "assert " in program
    exec(program, {"__name__": "example"})
