"""`make demo`: serves app.py, runs a turn through `turnwire chat`, and then lets you go on."""

import asyncio
import json
import signal
import sys
from dataclasses import replace
from tempfile import TemporaryDirectory

from app import agent

from turnwire import Server, SetupError

MODEL = sys.argv[1] if len(sys.argv) > 1 else "local"
ANY_PORT = "127.0.0.1:0"
QUESTION = "What is 17 * 23?"


async def chat(address: str, *arguments: str) -> int:
    command = ["-m", "turnwire", "chat", "--address", address, *arguments]
    client = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=sys.stdout)
    return await client.wait()


async def demo(store: str) -> int:
    served = replace(agent, model=MODEL)
    async with Server(served, listen=ANY_PORT, http=ANY_PORT, store=store) as server:
        # Ctrl-C is for the chat, which stops its turn with it.
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: None)
        print(f"turnwire is listening on {server.address}, with examples/demo/app.py on {MODEL}.")
        print(f"The inspector is at {server.http_url}/#demo while this runs.")
        if MODEL == "local":
            print("That is a tiny model: it does no reasoning, and it is often wrong.")
            print("For a serious one, set its key and run: make demo MODEL=anthropic:NAME")
        print(f"\n> {QUESTION}", flush=True)
        status = await chat(server.address, "--session", "demo", QUESTION)
        if status or not (sys.stdin.isatty() and sys.stdout.isatty()):
            return status
        request = json.dumps({"message": "What time is it in Tokyo?"})
        print("\nGo on here, or call the same server from another terminal:")
        print(
            f"  grpcurl -plaintext -d '{request}' {server.address} turnwire.v1.ChatService/Chat\n"
        )
        return await chat(server.address, "--session", "demo")


if __name__ == "__main__":
    try:
        with TemporaryDirectory() as folder:
            sys.exit(asyncio.run(demo(f"{folder}/demo.db")))
    except SetupError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
