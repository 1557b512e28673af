"""What a type checker makes of a user's program, and of the manual's examples."""

import os
import re
import textwrap

import pytest
import transformers
from manual import PAGES, examples

api = pytest.importorskip("mypy.api")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not transformers.BatchEncoding.__dict__.get("__parameters__"), reason="its results are untyped"),
]

USER_SCRIPT = """
from typing import assert_type

from transformers import BatchEncoding, PreTrainedTokenizerFast

import tokpool

async def serve(tok: tokpool.Tokenizer, plain: PreTrainedTokenizerFast) -> None:
    assert_type(tokpool.from_pretrained("model"), tokpool.Tokenizer)
    assert_type(tokpool.wrap(plain), PreTrainedTokenizerFast)
    assert_type((tok.encode("a"), tok("a"), tok.pad_token_id), tuple[list[int], BatchEncoding[list[int]], int | None])
    chat = [{"role": "user", "content": "a"}]
    assert_type((tok(["a"])["input_ids"], tok.decode([1]), tok.decode([[1]])), tuple[list[list[int]], str, list[str]])
    assert_type(tok.apply_chat_template(chat, tokenize=False), str)
    assert_type(tok.apply_chat_template([chat], return_dict=False), list[list[int]])
    assert_type((tok.encode_chat(chat), tok.decode_stream()), tuple[tokpool.EncodedChat, tokpool.DecodeStream])
    assert_type((tok.token_bytes(1), tok.token_bytes([1])), tuple[bytes, list[bytes]])
    assert_type((tok.decode_stream().step(1), tok.decode_stream().stopped), tuple[str, str | int | None])
    assert_type(tokpool.info(tok)["slow_calls"], dict[str, int])
    later = tokpool.AsyncTokenizer(tok)
    assert_type((await later.encode("a"), await later.decode([1])), tuple[list[int], str])
    assert_type(await later.apply_chat_template([{"role": "user"}], tokenize=False), str)
    assert_type(await later.apply_chat_template(chat, return_dict=False), list[int])
    plain = tok
    tok.encdoe("a")  # wrong
    tok.decode_stream().stpe(1)  # wrong
    tok.truncate_text("a", "1")  # wrong
    tokpool.info(tok)["pth"]  # wrong
"""


# Following every import of transformers takes minutes.
SETTINGS = f"""
    [mypy]
    cache_dir = {os.devnull}
    follow_imports = silent
    check_untyped_defs = True
    ignore_missing_imports = True
    [mypy-transformers.*,torch.*,numpy.*,huggingface_hub.*,PIL.*,pyarrow.*,polars.*,datasets.*]
    follow_imports = skip
    follow_imports_for_stubs = True
    [mypy-transformers,transformers.tokenization_utils_base,transformers.tokenization_utils_tokenizers]
    follow_imports = silent
    [mypy-transformers.utils,transformers.utils.hub]
    follow_imports = silent
"""


def untyped(program):
    """What an example imports from the parts of transformers that are not followed."""
    return re.sub(r"(?m)^from transformers import .*$", r"\g<0>  # type: ignore", program)


def test_mypy_finds_the_mistakes_in_a_users_script_and_none_in_the_manual(tmp_path):
    programs = {"user.py": USER_SCRIPT} | {f"page_{page.stem}.py": untyped(examples(page)) for page in PAGES}
    for name, text in (programs | {"mypy.ini": textwrap.dedent(SETTINGS)}).items():
        (tmp_path / name).write_text(text, "utf-8")
    report = api.run(["--config-file", str(tmp_path / "mypy.ini"), *(str(tmp_path / name) for name in programs)])[0]
    found = [os.path.basename(line.split(": error:")[0]) for line in report.splitlines() if ": error:" in line]
    wrong = [f"user.py:{number}" for number, line in enumerate(USER_SCRIPT.split("\n"), 1) if "# wrong" in line]
    assert found == wrong, report
