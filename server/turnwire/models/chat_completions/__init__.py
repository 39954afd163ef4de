"""OpenAI's Chat Completions format, which most other servers also speak."""

from turnwire.models.adapter import HttpModel
from turnwire.models.base import Completion, ModelRequest, Reply
from turnwire.models.chat_completions.reader import ChunkReader
from turnwire.models.chat_completions.request import request_body
from turnwire.models.output import Output


class ChatCompletionsModel(HttpModel):
    """A model behind `POST {base_url}/chat/completions`."""

    default_provider = "openai-chat"
    path = "/chat/completions"

    async def _call(self, request: ModelRequest, reply: Reply) -> Completion:
        body = self._encode(request_body(request, self._author, self._preset))
        output = Output(reply, self._preset.think_tag)
        reader = ChunkReader(output)
        await self._endpoint.stream(body, reader, reply, request.silence_timeout)
        return reader.completion(self._author)
