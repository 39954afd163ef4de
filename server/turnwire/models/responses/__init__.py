"""OpenAI's Responses format, used statelessly: the provider stores nothing."""

from turnwire.models.adapter import HttpModel
from turnwire.models.base import Completion, ModelRequest, Reply
from turnwire.models.output import Output
from turnwire.models.responses.reader import ResponseReader
from turnwire.models.responses.request import request_body


class ResponsesModel(HttpModel):
    """A model behind `POST {base_url}/responses`."""

    default_provider = "openai"
    path = "/responses"

    async def _call(self, request: ModelRequest, reply: Reply) -> Completion:
        body = self._encode(request_body(request, self._author, self._preset))
        output = Output(reply, self._preset.think_tag)
        reader = ResponseReader(output, structured=request.output_schema is not None)
        await self._endpoint.stream(body, reader, reply, request.silence_timeout)
        return reader.completion(self._author)
