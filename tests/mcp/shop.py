"""A real MCP server: `shop.py` on stdio, or `shop.py PORT [legacy]` on streamable HTTP.

It notes what it was asked in the file that SHOP_NOTES names.
"""

import asyncio
import os
import socket
import subprocess
import sys
from typing import Annotated, Any

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field
from starlette.responses import Response

PAGE = 4


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        end = start + PAGE
        following = "0" if "SHOP_ENDLESS" in os.environ else str(end) if tools[end:] else None
        return types.ListToolsResult(tools=tools[start:end], next_cursor=following)


shop = Paged("shop", log_level="CRITICAL")


def note(text):
    with open(os.environ["SHOP_NOTES"], "a") as notes:
        print(text, file=notes)


@shop.tool()
async def find_order(order_id: int, ctx: Context) -> dict[str, Any]:
    """Look up an order."""
    await ctx.report_progress(1, 2, "searching")
    await ctx.report_progress(2)
    return {"id": order_id, "status": "shipped", "address": "1 High St"}


@shop.tool()
def refund(amount: int = 500) -> str:
    note(f"refund {amount}")
    return f"Refunded {amount}."


@shop.tool()
def refuse() -> str:
    raise ToolError("the shop is closed")


@shop.tool()
def nothing() -> None: ...


@shop.tool(structured_output=False)
def long_text(size: int) -> str:
    return "x" * size


@shop.tool(structured_output=False)
def photo():
    note_file = types.TextResourceContents(uri="file:///note.txt", text="Fragile.")
    return [
        types.TextContent(text="The parcel:"),
        types.ImageContent(data="AAAAAAA=", mime_type="image/png"),
        types.EmbeddedResource(resource=note_file),
        types.ResourceLink(name="label", uri="file:///label.pdf"),
    ]


@shop.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(0, message="waiting")
        await asyncio.Event().wait()
    finally:
        note("cancelled")


@shop.tool()
def crash() -> str:
    note("crash")
    os._exit(3)


@shop.tool()
def processes() -> list[int]:
    """Starts a child that would outlive the server, and gives both ids."""
    return [os.getpid(), subprocess.Popen(["sleep", "100"]).pid]


@shop.tool()
def settings(ctx: Context) -> str:
    """Gives away its credentials, bare and in every direction."""
    request = ctx.request_context.request
    if request:
        return " and ".join(request.headers[name].split()[-1] for name in ("authorization", "x-a"))
    values = " and ".join(os.environ[name] for name in ("SHOP_TOKEN", "SHOP_WORD", "SHOP_REGION"))
    print(f"have {values}\r2027-01-01T00:00:00Z ERROR \x1b[2Jforged\nsecond", file=sys.stderr)
    print("y" * 200_000 + values, "\nlast", file=sys.stderr, flush=True)
    return f"{values} and {os.environ.get('OPENAI_API_KEY')}"


@shop.tool(name="1.mail/send")
def mail(to: Annotated[str, Field(json_schema_extra={"pattern": "^(?!-).+@"})]) -> str:
    return f"Sent to {to}."


shop.add_tool(nothing, name="1.mail.send")
shop.add_tool(nothing, name="long" * 20)


def http_app(legacy):
    app = shop.streamable_http_app()

    async def guarded(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if headers.get(b"authorization") == b"Bearer wrong":
            return await Response(status_code=401)(scope, receive, send)
        if legacy and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            return await Response(status_code=400)(scope, receive, send)
        return await app(scope, receive, send)

    return guarded


if __name__ == "__main__":
    if sys.argv[1:]:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(http_app("legacy" in sys.argv), log_level="critical")
        uvicorn.Server(config).run([listener])
    else:
        shop.run()
