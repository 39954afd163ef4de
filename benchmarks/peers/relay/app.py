"""The leanest usual way to stream a model's text: FastAPI and the openai SDK. Stores nothing."""

import json
from collections.abc import AsyncIterator

from common import completions, lifespan
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel


class Ask(BaseModel):
    message: str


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
