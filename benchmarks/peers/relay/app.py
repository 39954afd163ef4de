"""The leanest usual way to stream a model's text: FastAPI and the openai SDK. Stores nothing."""

import gc
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic import BaseModel

# The SDK's default pool would make every stream past the 1,000th wait.
client = AsyncOpenAI(
    http_client=DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=10_000, keepalive_expiry=60)
    )
)
completions = client.chat.completions  # loads the SDK's lazy modules before the freeze


class Ask(BaseModel):
    message: str


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    gc.collect()
    gc.freeze()
    async with client:
        yield


app = FastAPI(lifespan=lifespan, telemetry={"tracing": False, "metrics": False, "logs": False})


@app.post("/chat")
async def chat(ask: Ask) -> StreamingResponse:
    return StreamingResponse(relay(ask.message), media_type="text/event-stream")


async def relay(message: str) -> AsyncIterator[str]:
    stream = await completions.create(
        model="mock", messages=[{"role": "user", "content": message}], stream=True
    )
    async with stream:
        async for chunk in stream:
            if chunk.choices and (text := chunk.choices[0].delta.content):
                yield f'data: {{"delta":{json.dumps(text)}}}\n\n'
    yield "data: [DONE]\n\n"
