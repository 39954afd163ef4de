"""Structured output: the schema that an answer must match, and the check that it does."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn

import msgspec

from turnwire.agents.schema_cost import check_expansion
from turnwire.errors import SetupError

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"[{\[]")
_MOST_PROBLEMS = 10


class InvalidOutputError(Exception):
    """The answer does not match the schema. The message tells the model why."""


@dataclass(frozen=True, slots=True)
class OutputSchema:
    schema: Mapping[str, Any]
    validate_json: Callable[[str], str]

    def validate(self, answer: str) -> str:
        """The answer as JSON text, or `InvalidOutputError`."""
        return self.validate_json(_json_in(answer.strip()))

    @staticmethod
    def of_type(output_type: Any) -> "OutputSchema":
        # Both validators are slow to import, and most servers need neither.
        from pydantic import PydanticUserError, TypeAdapter, ValidationError

        from turnwire.agents.tools.signature import SchemaWithoutTitles, describe_problems

        try:
            adapter = TypeAdapter(output_type)
            schema = adapter.json_schema(schema_generator=SchemaWithoutTitles)
        except PydanticUserError as error:
            raise SetupError(f"output_type has no schema: {str(error).splitlines()[0]}") from None

        def validate(answer: str) -> str:
            try:
                return adapter.dump_json(adapter.validate_json(answer), by_alias=True).decode()
            except ValidationError as error:
                raise InvalidOutputError(describe_problems(error)) from None

        return OutputSchema(schema, validate)

    @staticmethod
    @lru_cache(maxsize=512)
    def of_json(schema_json: str) -> "OutputSchema":
        """Raises `ValueError` if the text is not a usable JSON Schema."""
        import jsonschema_rs

        try:
            schema = msgspec.json.decode(schema_json.removeprefix("\ufeff"), type=dict[str, Any])
            validator = jsonschema_rs.validator_for(
                schema,
                retriever=_refuse_to_fetch,
                # This engine takes linear time on any pattern that it accepts.
                pattern_options=jsonschema_rs.RegexOptions(),
            )
            check_expansion(schema)
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(str(error).splitlines()[0]) from None

        def validate(answer: str) -> str:
            try:
                errors = validator.iter_errors(msgspec.json.decode(answer))
            except (ValueError, RecursionError) as error:
                raise InvalidOutputError(str(error)) from None
            problems = [
                f"{'.'.join(map(str, error.instance_path))}: {error.message}".removeprefix(": ")
                for error in islice(errors, _MOST_PROBLEMS)
            ]
            if problems:
                raise InvalidOutputError("; ".join(problems))
            return answer

        return OutputSchema(schema, validate)


def _json_in(answer: str) -> str:
    """Models put fences around it, and words before it, as after a search that the provider ran."""
    if answer.endswith("```") and (fenced := _FENCE.search(answer)):
        answer = fenced[1].strip()
    for start in (0, *(found.start() for found in islice(_OPENING.finditer(answer), 8))):
        with suppress(ValueError, RecursionError):
            msgspec.json.decode(answer[start:], type=msgspec.Raw)
            return answer[start:]
        if answer.startswith(("{", "[")):
            break
    raise InvalidOutputError("it is not one whole JSON value")


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a $ref may only point inside the schema")
