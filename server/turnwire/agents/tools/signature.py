"""Reads a function's signature and docstring as a tool's description and parameters."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_args

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from turnwire.agents.context import ToolContext, ToolError, TurnContext
from turnwire.errors import SetupError

_MOST_PROBLEMS = 10


class SchemaWithoutTitles(GenerateJsonSchema):
    """A title only repeats its field's name, at a cost in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        documented = function.func if isinstance(function, partial) else function
        doc = docstring_parser.parse(inspect.getdoc(documented) or "")
        self.description = (doc.description or "").strip()
        self.context_parameters: list[str] = []
        self._names: dict[str, str] = {}
        try:
            fields = self._fields(
                function, {item.arg_name: item.description for item in doc.params}
            )
            self._model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=SchemaWithoutTitles)
        except (NameError, PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise SetupError(f"the parameters of the tool {name} have no schema: {cause}") from None
        del self.schema["title"]

    def parse(self, arguments_json: str) -> dict[str, Any]:
        """The keyword arguments for a call. Raises `ToolError` if the model's do not fit."""
        try:
            parsed = self._model.model_validate_json(arguments_json)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {describe_problems(error)}") from None
        return {name: getattr(parsed, field) for field, name in self._names.items()}

    def _fields(self, function: Callable[..., Any], notes: dict[str, str | None]) -> dict[str, Any]:
        bound = function.keywords if isinstance(function, partial) else {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{name} is {parameter.kind.description}, not a named parameter")
            if any(
                part in (ToolContext, TurnContext) for part in (annotation, *get_args(annotation))
            ):
                self.context_parameters.append(name)
            elif name not in bound:
                # An alias lets a parameter have a name that pydantic reserves, such as `schema`.
                field = f"parameter {len(fields)}"
                note: dict[str, Any] = {"description": notes[name]} if notes.get(name) else {}
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[annotation, Field(alias=name, **note)], default)
                self._names[field] = name
        return fields


def describe_problems(error: ValidationError) -> str:
    """Says where a value is wrong and why, without quoting it."""
    problems = error.errors(include_url=False, include_input=False)[:_MOST_PROBLEMS]
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in problems
    )
