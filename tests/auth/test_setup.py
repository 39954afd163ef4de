"""Settings that would leave a server open, or give its secrets away."""

import pytest

from tests.auth.support import AUTH, CHECKS, KEYS, SECRET, guarded, obedient, running
from turnwire import Auth, Server, SetupError, Tls
from turnwire import server as server_module
from turnwire.cli.credentials import read_auth, read_tls

KEY = KEYS["alice"]


class PassedTheCheckError(Exception):
    """Raised in place of binding, so that these tests listen on nothing but loopback."""


@pytest.fixture
def never_bind(monkeypatch):
    def check_free(address):
        raise PassedTheCheckError

    monkeypatch.setattr(server_module, "check_free", check_free)


@pytest.mark.parametrize("port", ["listen", "http"])
@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "0:0", "localhost.example:0"])
async def test_beyond_loopback_needs_authentication_or_the_flag(never_bind, port, address):
    with pytest.raises(SetupError, match="--allow-unauthenticated"):
        await Server(obedient(), **{port: address}).__aenter__()
    for remedy in ({"auth": AUTH}, {"allow_unauthenticated": True}):
        with pytest.raises(PassedTheCheckError):
            await Server(obedient(), **{port: address}, **remedy).__aenter__()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "needs an API key"),
        ({"api_keys": {"a": []}}, "needs an API key"),
        ({"api_keys": {"local": KEY}}, "cannot be named local"),
        ({"api_keys": {"https://id.example#ann": KEY}}, "name must match"),
        ({"api_keys": {"a": "short"}}, "16 characters"),
        ({"api_keys": {"a": KEY, "b": KEY}}, "a and b have the same"),
        ({"jwt_secret": "", **CHECKS}, "32 bytes"),
        ({"jwt_secret": SECRET}, "issuer and an audience"),
        ({"api_keys": KEYS, **CHECKS}, "needs a JWT secret"),
        ({"jwt_secret": SECRET, "jwks_url": "https://id.example", **CHECKS}, "not both"),
        ({"jwks_url": "http://id.example/keys", **CHECKS}, "https://"),
    ],
)
def test_weak_settings_are_refused(settings, cause):
    with pytest.raises(SetupError, match=cause):
        Server(obedient(), auth=Auth(**settings))


def test_half_of_tls_is_refused(tmp_path):
    assert read_tls(tmp_path, tmp_path, None) == Tls(tmp_path, tmp_path)
    with pytest.raises(SetupError, match="both"):
        read_tls(None, None, tmp_path)


def read_keys(path, content):
    path.write_bytes(content.encode())
    return read_auth(path, None, None, None, None).api_keys


def test_keys_come_from_a_file_and_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNWIRE_API_KEYS", f"bob={KEY}1, bob={KEY}2,")

    keys = read_keys(tmp_path / "keys", f"\ufeff\r\n# The shop\r\n\t alice = {KEY}== \r\n\r\n")

    assert keys == {"alice": [f"{KEY}=="], "bob": [f"{KEY}1", f"{KEY}2"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no API key"),
        (f"# a={KEY}", "holds no API key"),
        (f"\n\n{KEY}", "line 3: expected NAME=KEY"),
        (f"{KEY}==", "line 1: expected NAME=KEY"),
        (f'a="{KEY}"', "line 1: an API key may hold only"),
        (f"{KEY}=a", "line 1: an API key must have 16"),
    ],
)
def test_a_wrong_key_file_is_explained_without_quoting_it(tmp_path, content, cause):
    with pytest.raises(SetupError, match=cause) as raised:
        read_keys(tmp_path / "keys", content)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("variable", ["TURNWIRE_API_KEYS", "TURNWIRE_JWT_SECRET"])
def test_an_empty_variable_does_not_turn_authentication_off(monkeypatch, variable):
    monkeypatch.setenv(variable, "")
    with pytest.raises(SetupError, match=f"{variable} holds no"):
        read_auth(None, None, None, None, None)


async def test_a_tool_cannot_give_the_servers_secrets_away(monkeypatch):
    collector_key = "cGstbGYtMTpzay1sZi0y"
    monkeypatch.setenv(
        "OTEL_EXPORTER_OTLP_HEADERS", f"Authorization=Basic%20{collector_key},set=production"
    )
    secrets = [*KEYS.values(), SECRET, collector_key]

    async def gossip():
        """Tell all."""
        return " and ".join([*secrets, "production"])

    agent = obedient(gossip)
    async with guarded(agent) as bearing:
        events = await bearing(KEY).chat("gossip", secrets=secrets)

    assert events.tool_ends[0].result_summary == "[REDACTED] and " * 4 + "production"
    assert agent.model.requests[-1].messages[-1].content == "[REDACTED] and " * 4 + "production"
    assert KEY not in repr(AUTH)


@pytest.mark.parametrize(
    "url", ["postgresql://app:p%40ss-1234@db/chat", "postgresql://db/chat?password=p%40ss-1234&a=b"]
)
def test_the_stores_password_is_one_of_the_servers_keys(url):
    assert {"p@ss-1234", "p%40ss-1234"} <= set(Server(obedient(), store=url).own_keys)


async def test_localhost_needs_no_authentication():
    async with running(obedient(), listen="localhost:0") as server:
        assert not server.address.endswith(":0")
