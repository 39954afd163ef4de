"""Runs llama.cpp's server in a child process, where a crash in it cannot take turnwire down."""

import asyncio
import json
import secrets
import sys
from collections import deque
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from turnwire.errors import SetupError

READY = "listening at "

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "filelock", "numpy")


class LlamaProcess:
    """Serves one model on a loopback port, to whoever has `key`."""

    url: str

    def __init__(self, path: Path | None, context_tokens: int) -> None:
        self.key = secrets.token_urlsafe(32)
        self._path = path
        self._context_tokens = context_tokens
        self._child: asyncio.subprocess.Process | None = None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.returncode is None

    async def start(self) -> None:
        self._check()
        self._child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "turnwire.models.local.host"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # Ctrl-C must not reach it: running turns still need it while the server drains.
            start_new_session=True,
        )
        try:
            self.url = await self._load(self._child)
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    def _check(self) -> None:
        if self._path and not self._path.is_file():
            raise SetupError(f"there is no model file {self._path}")
        if missing := [name for name in _EXTRA if find_spec(name) is None]:
            raise SetupError(
                f"the local model needs the `local` extra ({missing[0]} is not installed): "
                "pip install 'turnwire[local]'"
            )

    async def _load(self, child: asyncio.subprocess.Process) -> str:
        assert child.stdin is not None
        assert child.stdout is not None
        # By pipe, because other users of the machine can read a command line.
        path = self._path and str(self._path)
        settings = {"path": path, "key": self.key, "context_tokens": self._context_tokens}
        child.stdin.write(json.dumps(settings).encode() + b"\n")
        last_words: deque[str] = deque(maxlen=8)
        async for raw in child.stdout:
            line = raw.decode(errors="replace").strip()
            if line.startswith(READY):
                return line.removeprefix(READY)
            last_words.append(line)
        cause = "\n".join(last_words) or f"its process ended with status {await child.wait()}"
        raise SetupError(f"cannot load {self._path or 'the local model'}: {cause}")
