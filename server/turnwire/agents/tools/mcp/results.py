"""Turns an MCP result into what a function tool would have returned or raised."""

from mcp import types

from turnwire.agents.context import ToolError
from turnwire.scrubbing.json_text import is_json, parse
from turnwire.scrubbing.serializing import to_json


def value_of(result: types.CallToolResult) -> object:
    """Structured content if it stands for the whole result, else the content as text."""
    data = result.structured_content
    text = "\n".join(map(_as_text, result.content))
    if result.is_error:
        raise ToolError(text.strip() or (to_json(data) if data else "The tool failed."))
    if data is None or (data == {} and text):
        return text
    texts = [isinstance(block, types.TextContent) for block in result.content]
    if not all(texts):
        return text if any(texts) else f"{to_json(data)}\n{text}"
    # Where structured content must be an object, SDKs wrap any other value but not its text.
    wrapped = isinstance(data, dict) and data.keys() == {"result"}
    return data["result"] if wrapped and not (is_json(text) and parse(text) == data) else data


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            about = f": {block.description}" if block.description else ""
            return f"[link to {block.name} at {block.uri}{about}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[resource {resource.uri}]\n{resource.text}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _left_out(f"resource {blob.uri}", blob.mime_type, blob.blob)
        case _:
            assert isinstance(block, types.ImageContent | types.AudioContent)
            return _left_out(block.type, block.mime_type, block.data)


def _left_out(what: str, media_type: str | None, base64: str) -> str:
    size = len(base64.rstrip("=")) * 3 // 4
    return f"[{what} not shown: {media_type or 'binary'}, {size} bytes]"
