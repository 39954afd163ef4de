"""`turnwire serve`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from turnwire.cli.commands import DEFAULT_ADDRESS, DEFAULT_STORE, option
from turnwire.cli.files import read_text
from turnwire.errors import SetupError
from turnwire.limits import Limits


def _with_limit_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer one parameter for each field of `Limits`, in place of `**limits`."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for limit in fields(Limits):
        metavar = "SECONDS" if limit.metadata["help"].startswith("Seconds") else "N"
        flag = option(limit.name.replace("_", "-"), limit.metadata["help"], metavar=metavar)
        command.__annotations__[limit.name] = annotation = Annotated[limit.type, flag]
        parameters.append(
            inspect.Parameter(
                limit.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=limit.default,
                annotation=annotation,
            )
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


@_with_limit_flags
def serve(
    app: Annotated[
        str | None,
        typer.Argument(
            envvar="TURNWIRE_APP",
            help="app.py[:name] or module[:name]: an Agent, a Router, an async function, a graph, "
            "or a dict of them. The name defaults to `agent`. Without an app, --model is served "
            "as a plain agent.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        option("model", "The model for every agent: local or PROVIDER:NAME.", metavar="SPEC"),
    ] = None,
    instructions: Annotated[
        Path | None,
        option("instructions", "A file of instructions for every agent.", metavar="FILE"),
    ] = None,
    listen: Annotated[
        str, option("listen", "Where to listen. Port 0 takes a free one.", metavar="HOST:PORT")
    ] = DEFAULT_ADDRESS,
    store: Annotated[
        str, option("store", "A SQLite file, or a postgresql:// URL.", metavar="PATH|URL")
    ] = DEFAULT_STORE,
    http: Annotated[
        str | None,
        option("http", "Where to serve SSE, WebSocket and the inspector.", metavar="HOST:PORT"),
    ] = None,
    cors_origin: Annotated[
        list[str] | None,
        option("cors-origin", "A web origin that may call --http. Repeatable.", metavar="ORIGIN"),
    ] = None,
    allowed_host: Annotated[
        list[str] | None,
        option("allowed-host", "A name that --http answers under. Repeatable.", metavar="HOST"),
    ] = None,
    metrics: Annotated[
        str | None,
        option(
            "metrics", "Where to serve /metrics and /healthz, with no token.", metavar="HOST:PORT"
        ),
    ] = None,
    api_keys_file: Annotated[
        Path | None,
        option("api-keys-file", "NAME=KEY lines. Or set TURNWIRE_API_KEYS.", metavar="FILE"),
    ] = None,
    jwt_secret_file: Annotated[
        Path | None,
        option("jwt-secret-file", "HS256 secrets. Or set TURNWIRE_JWT_SECRET.", metavar="FILE"),
    ] = None,
    jwks_url: Annotated[
        str | None, option("jwks-url", "Where the keys that sign JWTs are.", metavar="URL")
    ] = None,
    jwt_issuer: Annotated[str | None, option("jwt-issuer", "The `iss` of a JWT.")] = None,
    jwt_audience: Annotated[str | None, option("jwt-audience", "The `aud` of a JWT.")] = None,
    tls_cert: Annotated[
        Path | None, option("tls-cert", "The server's PEM certificate chain.", metavar="FILE")
    ] = None,
    tls_key: Annotated[
        Path | None, option("tls-key", "The server's PEM private key.", metavar="FILE")
    ] = None,
    tls_client_ca: Annotated[
        Path | None,
        option("tls-client-ca", "Demand client certificates that it signed.", metavar="FILE"),
    ] = None,
    allow_unauthenticated: Annotated[
        bool, option("allow-unauthenticated", "Listen beyond loopback, open to anybody.")
    ] = False,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], option("log-level", "How much to log.")
    ] = "info",
    log_format: Annotated[
        Literal["auto", "text", "json"], option("log-format", "auto is JSON off a terminal.")
    ] = "auto",
    **limits: Any,
) -> None:
    """Serve agents over gRPC."""
    from turnwire.cli.apps import load_agents
    from turnwire.cli.credentials import read_auth, read_tls
    from turnwire.cli.logs import log_to_stderr
    from turnwire.cli.serving import run_server
    from turnwire.server import Server

    log = log_to_stderr(log_level, log_format)
    checked = Limits(**limits)
    text = None
    if instructions:
        text = read_text(instructions, "--instructions", checked.max_request_bytes)
        if not text:
            raise SetupError(f"--instructions: {instructions} is empty")
    auth = read_auth(api_keys_file, jwt_secret_file, jwks_url, jwt_issuer, jwt_audience)
    server = Server(
        load_agents(app, model, text),
        listen=listen,
        store=store,
        limits=checked,
        auth=auth,
        tls=read_tls(tls_cert, tls_key, tls_client_ca),
        allow_unauthenticated=allow_unauthenticated,
        http=http,
        cors_origins=cors_origin or (),
        allowed_hosts=allowed_host or (),
        metrics=metrics,
    )
    log.own_keys = lambda: server.own_keys
    run_server(server, checked.max_threads_per_tool)
