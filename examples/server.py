"""A tokenizing service whose event loop stays free.

uvicorn server:app --app-dir examples --host 127.0.0.1
"""

import os
from concurrent.futures import ThreadPoolExecutor

import tokpool
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, PositiveInt

app = FastAPI()
app.state.tokenizer = tokpool.AsyncTokenizer(
    tokpool.from_pretrained(os.environ.get("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")),
    # Each busy worker competes with the loop for a core, and one encodes about 100 MB a second.
    ThreadPoolExecutor(1),
)


class Prompt(BaseModel):
    text: str
    max_length: PositiveInt | None = None


@app.post("/tokenize")
async def tokenize(prompt: Prompt) -> list[int]:
    try:
        ids: list[int] = await app.state.tokenizer.encode(prompt.text, max_length=prompt.max_length)
    except (TypeError, ValueError, OverflowError) as error:
        raise HTTPException(422, str(error)) from None
    return ids


@app.post("/count")
async def count(prompt: Prompt) -> int:
    return len(await tokenize(prompt))


@app.get("/health")
async def health() -> str:
    return "ok"
