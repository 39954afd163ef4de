"""TLS and mutual TLS."""

import grpc
import pytest
import trustme

from tests.auth.support import AUTH, KEYS, obedient, running, with_headers
from tests.support.turns import refused
from turnwire import SetupError, Tls

CA = trustme.CA()


@pytest.fixture
def files(tmp_path):
    server = CA.issue_cert("127.0.0.1")
    server.cert_chain_pems[0].write_to_path(tmp_path / "cert")
    server.private_key_pem.write_to_path(tmp_path / "key")
    CA.cert_pem.write_to_path(tmp_path / "ca")
    return tmp_path / "cert", tmp_path / "key", tmp_path / "ca"


def channel_to(server, holder=None):
    pair = (holder.private_key_pem.bytes(), holder.cert_chain_pems[0].bytes()) if holder else ()
    credentials = grpc.ssl_channel_credentials(CA.cert_pem.bytes(), *pair)
    return grpc.aio.secure_channel(server.address, credentials)


async def owner_on(channel, *headers):
    async with channel:
        events = await with_headers(channel, *headers).chat("who", session_id="s")
    assert events[0].seq == 1
    return events.tool_ends[0].result_summary


async def cannot_connect(channel):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await owner_on(channel)
    return raised.value.code() is grpc.StatusCode.UNAVAILABLE


async def test_a_server_with_tls_takes_no_plain_connection(files):
    async with running(obedient(), tls=Tls(*files[:2])) as server:
        assert await owner_on(channel_to(server)) == "local"
        assert await cannot_connect(grpc.aio.insecure_channel(server.address))


async def test_each_client_certificate_is_a_caller(files):
    async with running(obedient(), tls=Tls(*files)) as server:
        for name in ("shop.example", "ann@example.org"):
            assert await owner_on(channel_to(server, CA.issue_cert(name))) == f"cert:{name}"
        assert await cannot_connect(channel_to(server))
        assert await cannot_connect(channel_to(server, trustme.CA().issue_cert("shop.example")))


async def test_a_certificate_does_not_stand_in_for_a_token(files):
    holder, header = CA.issue_cert("shop.example"), ("authorization", f"Bearer {KEYS['bob']}")
    async with running(obedient(), tls=Tls(*files), auth=AUTH) as server:
        assert (await refused(owner_on(channel_to(server, holder)))).code == "UNAUTHENTICATED"
        assert await owner_on(channel_to(server, holder), header) == "bob"


async def test_pem_files_from_windows_work(files):
    for path in files:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    async with running(obedient(), tls=Tls(*files)) as server:
        assert await owner_on(channel_to(server, CA.issue_cert("a.example"))) == "cert:a.example"


async def test_wrong_files_are_named(files):
    cert, key, ca = files
    for tls, cause in [
        (Tls(cert, "missing.pem"), "cannot read missing.pem"),
        (Tls(key, cert), "not a PEM certificate and key"),
        (Tls(ca, key), "do not belong together"),
        (Tls(cert, key, key), "holds no PEM certificate"),
    ]:
        with pytest.raises(SetupError, match=cause):
            async with running(obedient(), tls=tls):
                pass
