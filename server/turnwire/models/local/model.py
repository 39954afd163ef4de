"""The Chat Completions adapter, pointed at a llama.cpp server of its own."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from turnwire.errors import SetupError
from turnwire.models import ChatCompletionsModel
from turnwire.models.base import (
    Completion,
    Model,
    ModelError,
    ModelRequest,
    Reply,
    UnsupportedError,
)
from turnwire.models.local.process import LlamaProcess
from turnwire.models.messages import UserMessage

logger = logging.getLogger(__name__)


class LocalModel(Model):
    """Runs a GGUF file, or with no `path` a small demonstration model that it downloads."""

    def __init__(self, path: str | Path | None = None, *, context_tokens: int = 16384) -> None:
        file = Path(path).expanduser().absolute() if path else None
        # Events name the model, and clients have no business with the server's folders.
        self.name = f"local:{file.name}" if file else "local"
        self._is_demo = file is None
        self._process = LlamaProcess(file, context_tokens)
        self._adapter: ChatCompletionsModel | None = None
        self._starting = asyncio.Lock()

    @property
    def keys(self) -> Sequence[str]:
        return (self._process.key,)

    async def start(self) -> None:
        await self._ready_adapter()

    async def aclose(self) -> None:
        await self._process.stop()
        adapter, self._adapter = self._adapter, None
        if adapter:
            await adapter.aclose()

    def check(self, request: ModelRequest) -> None:
        if any(isinstance(each, UserMessage) and each.attachments for each in request.messages):
            raise UnsupportedError("attachments", f"{self.name} reads only text")
        if self._is_demo and request.thinking not in (None, "off"):
            raise UnsupportedError("thinking", "the demonstration model does no reasoning")

    async def stream(self, request: ModelRequest, reply: Reply) -> Completion:
        self.check(request)
        try:
            adapter = await self._ready_adapter()
        except SetupError as error:
            logger.error("%s", error)
            message = f"{self.name} stopped, and could not be started again"
            raise ModelError("connection", message) from None
        return await adapter.stream(request, reply)

    async def _ready_adapter(self) -> ChatCompletionsModel:
        async with self._starting:
            if self._adapter and self._process.running:
                return self._adapter
            if self._adapter:
                logger.warning("the process of %s has ended: starting it again", self.name)
                await self.aclose()
            await self._process.start()
            self._adapter = ChatCompletionsModel(
                self.name,
                provider="llamacpp",
                base_url=self._process.url,
                api_key=self._process.key,
            )
            self._adapter.name = self.name
            await self._adapter.start()
            return self._adapter
