"""The tuning that all the Python peers get."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from openai import AsyncOpenAI, DefaultAioHttpClient

# The SDK's default pool would make every stream past the 1,000th wait.
transport = DefaultAioHttpClient(limits=httpx2.Limits(max_connections=10_000, keepalive_expiry=60))
client = AsyncOpenAI(http_client=transport)
completions = client.chat.completions  # loads the SDK's lazy modules before the freeze


@asynccontextmanager
async def lifespan(_: object) -> AsyncIterator[None]:
    gc.collect()
    gc.freeze()
    async with client:
        yield
