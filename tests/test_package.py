"""The shape of the package."""

import ast
from pathlib import Path

import turnwire

# A part may import only the parts on the lines below its own.
LAYERS = [
    {"__main__"},
    {"cli", "testing"},
    {"server", "client"},
    {"transports", "telemetry"},
    {"turns", "auth"},
    {"agents", "store"},
    {"models", "events", "scrubbing"},
    {"limits", "addresses", "own_keys", "proxies"},
    {"caller", "errors", "v1"},
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def test_every_public_name_can_be_imported():
    names = [*turnwire.__all__, "GraphAgent"]
    assert [getattr(turnwire, name).__name__ for name in names] == names


def test_nothing_imports_upward():
    root = Path(turnwire.__file__).parent
    for path in root.rglob("*.py"):
        part = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("turnwire."):
                imported = node.module.split(".")[1]
                assert part in ("__init__", imported) or DEPTH[imported] > DEPTH[part], path
