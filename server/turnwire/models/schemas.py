"""Asks for structured output within what a provider's constrained decoding takes.

The caller validates the answer against the real schema, so a provider may be given a looser one.
"""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from turnwire.models.wire.codec import encode

Schema = Mapping[str, Any]

_KEPT = {"type", "enum", "const", "required", "description", "$ref"}
_NAMED_SCHEMAS = {"properties", "$defs", "definitions"}
_STRUCTURAL = {"allOf", "not", "if", "patternProperties", "prefixItems", "dependentSchemas"}


class _InexpressibleError(Exception):
    pass


def with_schema(instructions: str, schema: Schema) -> str:
    """Many servers ignore a response format, or enforce it without showing it to the model."""
    demand = (
        "Give your final answer as JSON that matches this JSON Schema, "
        f"with no other text and no code fence:\n{encode(schema).decode()}"
    )
    return f"{instructions}\n\n{demand}" if instructions else demand


def openai_format(schema: Schema) -> dict[str, Any] | None:
    """The fields of a `json_schema` format, strict if the schema allows. None if it has none."""
    if schema.get("type") != "object":
        return None
    strict = closed_schema(schema, optional_properties=False, recursion=True)
    return {"name": "output", "schema": strict or schema, "strict": strict is not None}


def closed_schema(schema: Schema, *, optional_properties: bool, recursion: bool) -> Schema | None:
    """The schema with every object closed, and without the keywords that only bound a value.

    None if that would rule out answers that it means to allow, as for a map with free keys.
    """

    def close(node: Any) -> dict[str, Any]:
        if not isinstance(node, Mapping) or node.keys() & _STRUCTURAL:
            raise _InexpressibleError
        if "$ref" in node:
            if not str(node["$ref"]).startswith(("#/$defs/", "#/definitions/")):
                raise _InexpressibleError
            node = {key: node[key] for key in ("$ref", "$defs", "definitions") if key in node}
        elif not node.keys() & {"type", "anyOf", "oneOf"}:
            raise _InexpressibleError
        closed: dict[str, Any] = {}
        for key, value in node.items():
            if key in _KEPT:
                closed[key] = value
            elif key in _NAMED_SCHEMAS:
                closed[key] = {name: close(child) for name, child in value.items()}
            elif key in ("anyOf", "oneOf"):
                closed["anyOf"] = [close(child) for child in value]
            elif key == "items":
                closed[key] = close(value)
        types = node.get("type", ())
        if "array" in types and "items" not in node:
            raise _InexpressibleError
        if "object" in types:
            names, required = set(node.get("properties", ())), set(node.get("required", ()))
            if "anyOf" in closed or node.get("additionalProperties", not names) is not False:
                raise _InexpressibleError
            if not (required <= names if optional_properties else required == names):
                raise _InexpressibleError
            closed["additionalProperties"] = False
        return closed

    try:
        closed = close(schema)
    except _InexpressibleError:
        return None
    return closed if recursion or not _is_recursive(closed) else None


def _is_recursive(schema: Schema) -> bool:
    uses = {
        f"#/{section}/{name}": _references(definition)
        for section in ("$defs", "definitions")
        for name, definition in schema.get(section, {}).items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False


def _references(node: Any) -> list[str]:
    if isinstance(node, Mapping):
        own = [node["$ref"]] if isinstance(node.get("$ref"), str) else []
        return own + _references(list(node.values()))
    return [ref for child in node for ref in _references(child)] if isinstance(node, list) else []
