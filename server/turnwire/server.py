"""Puts the parts together, and starts and stops them in order."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack
from os import PathLike
from typing import TYPE_CHECKING, Self

from turnwire.addresses import check_free, is_loopback, split_address
from turnwire.agents.adopt import AnyAgent
from turnwire.agents.roster import Roster
from turnwire.auth.authenticator import Authenticator
from turnwire.auth.settings import Auth, Tls
from turnwire.auth.tls import server_context
from turnwire.errors import SetupError
from turnwire.limits import Limits
from turnwire.own_keys import exporter_keys, store_passwords
from turnwire.store.opening import open_store
from turnwire.store.store import Store
from turnwire.telemetry.pulse import Pulse
from turnwire.telemetry.switches import tracing_is_asked_for
from turnwire.transports.gate import Gate
from turnwire.transports.grpc.listener import Listener
from turnwire.turns.service import Service

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

logger = logging.getLogger("turnwire")


class Server:
    """Serves agents for as long as its `async with` block lasts. Leaving the block drains it.

    Entering raises `SetupError` if it cannot start.
    """

    address: str
    """Where it listens, with the port that it was given if it asked for port 0."""
    http_address: str | None = None
    metrics_address: str | None = None

    def __init__(
        self,
        agents: AnyAgent | Mapping[str, AnyAgent],
        *,
        listen: str = "127.0.0.1:50051",
        store: str | PathLike[str] = "turnwire.db",
        limits: Limits | None = None,
        auth: Auth | None = None,
        tls: Tls | None = None,
        allow_unauthenticated: bool = False,
        http: str | None = None,
        cors_origins: Sequence[str] = (),
        allowed_hosts: Sequence[str] = (),
        metrics: str | None = None,
        tracer_provider: "TracerProvider | None" = None,
    ) -> None:
        """Without a `tracer_provider`, the `OTEL_*` variables say whether and where to trace."""
        if (cors_origins or allowed_hosts) and not http:
            raise SetupError("--cors-origin and --allowed-host have no meaning without --http")
        self._roster = Roster(agents)
        self._listen = listen
        self._store_path = store
        self._limits = limits or Limits()
        self._tls = tls
        self._allow_unauthenticated = allow_unauthenticated
        self._http = http
        self._cors_origins = cors_origins
        self._allowed_hosts = allowed_hosts
        self._metrics = metrics
        self._tracer_provider = tracer_provider
        self._authenticator = Authenticator(auth, mutual_tls=bool(tls and tls.client_ca))
        resources = self._roster.resources
        resources.add_keys([*self._authenticator.keys, *store_passwords(store), *exporter_keys()])
        resources.add(self._authenticator)

    @property
    def http_url(self) -> str | None:
        return self.http_address and f"{'https' if self._tls else 'http'}://{self.http_address}"

    @property
    def own_keys(self) -> Sequence[str]:
        """The secrets that it holds, which a log must not show."""
        return self._roster.resources.own_keys

    async def __aenter__(self) -> Self:
        # The store comes last, so that a start that fails leaves no file behind.
        self._check_ports()
        async with AsyncExitStack() as cleanup:
            await self._start_tracing(cleanup)
            cleanup.push_async_callback(self._roster.resources.aclose)
            await self._roster.resources.start()
            store = await open_store(self._store_path, self._limits)
            cleanup.push_async_callback(store.aclose)
            self._service = Service(store, self._roster, self._limits)
            gate = Gate(self._service, self._authenticator)
            pulse = Pulse()
            pulse.listeners.append(gate.overload.note_lag)
            pulse.start()
            cleanup.callback(pulse.stop)
            if self._metrics:
                await self._start_metrics(self._metrics, gate, pulse, store, cleanup)
            # The ports close after the turns have ended, so that readers get those ends.
            ports = await cleanup.enter_async_context(AsyncExitStack())
            await self._service.start()
            cleanup.push_async_callback(self._service.drain)
            cleanup.callback(gate.health.set_draining)
            await self._open_ports(gate, ports)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._cleanup.aclose()

    def interrupt_turns(self) -> None:
        """Ends all running turns now, as INTERRUPTED."""
        self._service.interrupt_turns()

    def wait_for_signal(self) -> Awaitable[object]:
        """Handles SIGTERM and SIGINT from now on, and waits for one. A second ends the grace."""
        loop = asyncio.get_running_loop()
        signalled: asyncio.Future[None] = loop.create_future()

        def on_signal() -> None:
            if signalled.done():
                self.interrupt_turns()
            else:
                signalled.set_result(None)

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, on_signal)
        return signalled

    def _check_ports(self) -> None:
        if self._tls:
            server_context(self._tls)
        if self._http:
            from turnwire.transports.http.origins import Origins

            Origins(self._cors_origins, self._allowed_hosts)
        for address in filter(None, (self._listen, self._http)):
            if not is_loopback(split_address(address)[0]):
                self._check_exposure(address)
        for address in filter(None, (self._listen, self._http, self._metrics)):
            check_free(address)

    def _check_exposure(self, address: str) -> None:
        authenticator = self._authenticator
        if not (authenticator.needs_token or authenticator.needs_certificate):
            if not self._allow_unauthenticated:
                raise SetupError(
                    f"anybody who can reach {address} could run the agents and read every session. "
                    "Set up API keys, JWTs or mutual TLS, or pass --allow-unauthenticated"
                )
            logger.warning("%s is open to anybody who can reach it", address)
        elif not self._tls:
            logger.warning("%s has no TLS: keep it behind a proxy that has", address)

    async def _start_tracing(self, cleanup: AsyncExitStack) -> None:
        provider = self._tracer_provider
        if provider is None and tracing_is_asked_for():
            from turnwire.telemetry.exporting import provider_from_environment

            provider = await cleanup.enter_async_context(provider_from_environment())
        if provider is not None:
            from turnwire.telemetry.traces import Traces

            self._roster.resources.observers.append(Traces(provider))

    async def _start_metrics(
        self, listen: str, gate: Gate, pulse: Pulse, store: Store, cleanup: AsyncExitStack
    ) -> None:
        from turnwire.telemetry.endpoint import serve_metrics
        from turnwire.telemetry.metrics import Metrics

        metrics = Metrics(gate.open_streams, gate.refusals)
        self._roster.resources.observers.append(metrics)
        pulse.listeners.append(lambda lag, period: metrics.loop_lag.observe(lag))
        store.observe_commits(metrics.commit_time.observe)
        serving = serve_metrics(metrics.registry, lambda: gate.health.serving, listen)
        self.metrics_address = await cleanup.enter_async_context(serving)

    async def _open_ports(self, gate: Gate, ports: AsyncExitStack) -> None:
        if self._http:
            from turnwire.transports.http import HttpListener

            http = HttpListener(
                gate,
                self._http,
                ssl_context=server_context(self._tls) if self._tls else None,
                cors_origins=self._cors_origins,
                allowed_hosts=self._allowed_hosts,
            )
            await http.start()
            ports.push_async_callback(http.stop)
            self.http_address = http.address
        listener = Listener(gate, self._listen, self._tls)
        await listener.start()
        ports.push_async_callback(listener.stop)
        self.address = listener.address
