"""What the adapters of all three formats have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

from msgspec.structs import replace
from yarl import URL

from turnwire.errors import SetupError
from turnwire.models.base import (
    Completion,
    Model,
    ModelError,
    ModelRequest,
    Reply,
    UnsupportedError,
)
from turnwire.models.messages import UserMessage
from turnwire.models.presets import PRESETS, Preset
from turnwire.models.replay import Author, is_pdf
from turnwire.models.schemas import with_schema
from turnwire.models.wire.codec import encode
from turnwire.models.wire.endpoint import Endpoint
from turnwire.models.wire.failures import presentable


class HttpModel(Model):
    default_provider: ClassVar[str]
    path: ClassVar[str]

    def __init__(
        self,
        name: str,
        *,
        provider: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        """
        Args:
            name: The model, as its provider names it.
            provider: The preset to start from.
            base_url: Defaults to the preset's variable, and then to the vendor's own address.
            api_key: Defaults to the preset's variable, unless `base_url` is given.
            headers: Added to every request, replacing any of the same name.
            extra_body: Merged into every request. Objects are merged, lists are extended, and
                None removes a field.
        """
        provider = provider or self.default_provider
        adapter = PRESETS[self.default_provider].adapter
        family = {key: row for key, row in PRESETS.items() if row.adapter == adapter}
        if provider not in family:
            raise SetupError(f"{adapter} serves {', '.join(family)}, and not {provider!r}.")
        if not name:
            raise SetupError(f"The model has no name: write {provider}:NAME.")
        preset = family[provider]
        url = _base_url(preset, base_url)
        # A key from the environment is for the address from the environment, and no other.
        if api_key is None and base_url is None:
            api_key = preset.key_in_environment()
        key = (api_key or "").strip()

        self.name = f"{provider}:{name}"
        # A vendor speaks its own dialect, whichever preset led to it.
        vendors = (row for row in family.values() if row.needs_key)
        vendor = next((row for row in vendors if URL(row.base_url).host == url.host), None)
        # Any other server may be one whose models cannot call tools under a response format.
        self._preset = vendor or replace(preset, format_with_tools=False)
        self._author = Author(f"{url.host_port_subcomponent}{url.path}{self.path}", name)
        self._extra_body = dict(extra_body or {})
        self._endpoint = Endpoint(
            url.with_path(url.raw_path.rstrip("/") + self.path, encoded=True, keep_query=True),
            {**self._headers(key), **(headers or {})},
        )
        if vendor and not self.keys:
            remedy = "pass api_key" if base_url else f"set {preset.key_variable}"
            raise SetupError(f"The model {self.name} needs an API key: {remedy}.")
        try:
            encode(self._extra_body)
        except TypeError as error:
            raise SetupError(f"extra_body of {self.name} is not JSON: {error}") from None

    @property
    def keys(self) -> Sequence[str]:
        return self._endpoint.credentials

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def check(self, request: ModelRequest) -> None:
        for message in request.messages:
            for file in message.attachments if isinstance(message, UserMessage) else ():
                kind = "PDFs" if is_pdf(file) else "images"
                sources = self._preset.pdfs if is_pdf(file) else self._preset.images
                if ("URL" if file.url else "bytes") not in sources:
                    fault = f"takes {kind} only as {sources[0]}" if sources else f"takes no {kind}"
                    earlier = message is not request.messages[-1]
                    where = ", and the session holds one that it cannot read" if earlier else ""
                    raise UnsupportedError("attachments", f"{self.name} {fault}{where}")

    async def stream(self, request: ModelRequest, reply: Reply) -> Completion:
        self.check(request)
        if (schema := request.output_schema) is not None:
            request = replace(request, instructions=with_schema(request.instructions, schema))
        try:
            return await self._call(request, reply)
        except ModelError as error:
            error.args = (f"{self.name} {presentable(str(error), self.keys)}",)
            raise

    @abstractmethod
    async def _call(self, request: ModelRequest, reply: Reply) -> Completion:
        """The message of a `ModelError` from here goes on from the model's name."""

    def _headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def _encode(self, body: dict[str, Any]) -> bytes:
        return encode(_merged(body, self._extra_body) if self._extra_body else body)


def _base_url(preset: Preset, given: str | None) -> URL:
    text = given if given is not None else preset.url_in_environment() or preset.base_url
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            path = url.raw_path.rstrip("/")
            if not path.endswith("/v1"):
                path += preset.version_path
            return url.with_path(path, encoded=True, keep_query=True)
    # The value is not quoted: it may hold a password, or be a key in the wrong variable.
    setting = preset.url_variable if given is None else "base_url"
    raise SetupError(f"{setting} must be an http:// or https:// address, like {preset.base_url}.")


def _merged(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in extra.items():
        present = merged.get(name)
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(present, Mapping):
            merged[name] = _merged(present, value)
        elif isinstance(value, list) and isinstance(present, list):
            merged[name] = present + [item for item in value if item not in present]
        else:
            merged[name] = value
    return merged
