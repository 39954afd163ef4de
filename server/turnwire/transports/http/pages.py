"""Serves the inspector's files. They hold no data, so they need no token."""

from functools import partial
from importlib.resources import files

from aiohttp import web

_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_POLICY = [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, every way of turning a string into markup or code throws.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
]
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-DNS-Prefetch-Control": "off",
}


def inspector_routes() -> list[web.RouteDef]:
    routes = []
    for file in files(__package__).joinpath("inspector").iterdir():
        if content_type := _TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/inspector/{file.name}"
            routes.append(web.get(path, partial(_serve, file.read_bytes(), content_type)))
    return routes


async def _serve(body: bytes, content_type: str, request: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)
