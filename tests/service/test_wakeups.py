import asyncio
import socket
import subprocess
import sys

from turnwire.transports.grpc.wakeups import BulkWakeupLoop

# In a process of its own, because gRPC binds to a loop once.
PROGRAM = """
import asyncio, grpc, uvloop
from turnwire.transports.grpc.wakeups import BulkWakeupLoop

class Spy(uvloop.Loop):
    def add_reader(self, fd, callback):
        print(callback.__name__)
        super().add_reader(fd, callback)

class Loop(BulkWakeupLoop, Spy): ...

async def main():
    await grpc.aio.server().stop(0)

asyncio.Runner(loop_factory=Loop).run(main())
"""


def test_this_version_of_grpc_is_recognised():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "on_readable\n", done.stderr


def test_other_readers_lose_no_byte():
    async def read_one():
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.send(b"abc")
            readable = asyncio.Event()
            asyncio.get_running_loop().add_reader(ours, readable.set)
            await readable.wait()
            asyncio.get_running_loop().remove_reader(ours)
            return ours.recv(10)

    with asyncio.Runner(loop_factory=BulkWakeupLoop) as runner:
        assert runner.run(read_one()) == b"abc"
