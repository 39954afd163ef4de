"""Anthropic's Messages format."""

from turnwire.models.adapter import HttpModel
from turnwire.models.anthropic.reader import MessageReader
from turnwire.models.anthropic.request import MIN_BUDGET, request_body
from turnwire.models.anthropic.versions import traits_of
from turnwire.models.base import Completion, ModelRequest, Reply, UnsupportedError
from turnwire.models.output import Output

VERSION = "2023-06-01"
# How often a reply may pause for the provider's own tools before it counts as cut off.
MAX_PAUSES = 10


class AnthropicModel(HttpModel):
    """A model behind `POST {base_url}/v1/messages`."""

    default_provider = "anthropic"
    path = "/messages"

    def check(self, request: ModelRequest) -> None:
        super().check(request)
        limit = self._extra_body.get("max_tokens")
        thinks = request.thinking not in (None, "off")
        on_a_budget = thinks and not traits_of(self._author.model).adaptive_thinking
        if on_a_budget and limit and limit <= MIN_BUDGET:
            message = f"{self.name} cannot think unless its max_tokens is over {MIN_BUDGET}"
            raise UnsupportedError("thinking", message)

    def _headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": VERSION, **({"x-api-key": key} if key else {})}

    async def _call(self, request: ModelRequest, reply: Reply) -> Completion:
        body, transcript = request_body(request, self._author, self._extra_body)
        reader = MessageReader(Output(reply, self._preset.think_tag))
        for _ in range(1 + MAX_PAUSES):
            await self._endpoint.stream(self._encode(body), reader, reply, request.silence_timeout)
            if not reader.resume():
                break
            body["messages"] = transcript.continued_by(reader.blocks)
        return reader.completion(self._author, transcript.fingerprint)
