"""Streams one turn: `python chat.py Where is order 7`."""

import asyncio
import os
import sys

from turnwire import v1
from turnwire.client import Client


async def main() -> None:
    address = os.environ.get("TURNWIRE_ADDRESS", "127.0.0.1:50051")
    async with Client(address) as client, client.chat(" ".join(sys.argv[1:])) as turn:
        async for event in turn:
            if event.kind == v1.STREAM_KIND_TEXT_DELTA:
                print(event.delta, end="", flush=True)
            elif event.HasField("result_summary"):
                print(f"[{event.tool}: {event.result_summary}]")
        await turn.result()  # Raises if the turn failed.
        print()


asyncio.run(main())
