"""The parts of a Chat Completions chunk that are read. Servers send null for any of them."""

from typing import Any

from msgspec import Struct

from turnwire.models.base import Usage


class FunctionDelta(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class CallDelta(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: FunctionDelta | None = None
    extra_content: Any = None


class Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[CallDelta] | None = None
    function_call: FunctionDelta | None = None


class Choice(Struct, gc=False):
    """Its `index` is not read: one choice is asked for, and some gateways number its parts."""

    delta: Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class TokenDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class ChunkUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None

    def uniform(self) -> Usage:
        prompt = self.prompt_tokens_details or TokenDetails()
        output = self.completion_tokens
        reasoning = (self.completion_tokens_details or TokenDetails()).reasoning_tokens
        if self.total_tokens and self.prompt_tokens is not None and output is not None:
            # xAI and Gemini count reasoning in the total alone.
            uncounted = self.total_tokens - self.prompt_tokens - output
            if uncounted > 0:
                output += uncounted
                reasoning = reasoning or uncounted
        cached = prompt.cached_tokens
        return Usage(
            input_tokens=self.prompt_tokens,
            output_tokens=output,
            cached_input_tokens=self.prompt_cache_hit_tokens if cached is None else cached,
            reasoning_tokens=reasoning,
            cache_write_tokens=prompt.cache_write_tokens,
        )


class GroqExtras(Struct, gc=False):
    usage: ChunkUsage | None = None
    error: Any = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: ChunkUsage | None = None
    x_groq: GroqExtras | None = None
    error: Any = None
    # Mistral and vLLM put an error's fields at the top.
    message: Any = None
    code: Any = None
