"""Refuses a JSON Schema whose references multiply, before a validator spends hours on it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

_MOST_STEPS = 50_000
# The keywords that apply further schemas to the same value.
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")


def check_expansion(schema: dict[str, Any]) -> None:
    """Follows every subschema's references as a validator would, and raises `ValueError`."""
    unvisited: list[Any] = list(_objects(schema))
    for _ in range(_MOST_STEPS):
        if not unvisited:
            return
        node = unvisited.pop()
        if isinstance(node, list):
            unvisited += node
        elif isinstance(node, dict):
            unvisited += [node[keyword] for keyword in _IN_PLACE if keyword in node]
            if isinstance(dependents := node.get("dependentSchemas"), dict):
                unvisited += dependents.values()
            for keyword in ("$ref", "$dynamicRef"):
                if isinstance(reference := node.get(keyword), str):
                    unvisited.append(_resolve(schema, reference))
    raise ValueError("its references go in a circle, or multiply too often")


def _objects(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _objects(item)


def _resolve(schema: dict[str, Any], reference: str) -> object:
    root, *path = unquote(reference).split("/")
    node: Any = schema if root == "#" else None
    try:
        for part in path:
            key = part.replace("~1", "/").replace("~0", "~")
            node = node[int(key) if isinstance(node, list) else key]
    except (LookupError, TypeError, ValueError):
        node = None
    if node is None:
        raise ValueError("a $ref must be a path from the schema's root, such as #/$defs/name")
    return node
