"""The client commands' tokens and certificates."""

import json
import socket
from contextlib import suppress

import pytest
import trustme

from tests.cli import agents
from tests.cli.running import run
from tests.support.process import ServerProcess

KEY = "a-key-of-enough-length"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("remote"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, leaf in [
        ("server", authority.issue_cert("127.0.0.1")),
        ("client", authority.issue_cert("alice.example", common_name="alice")),
    ]:
        leaf.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    # As an editor on Windows saves them.
    for path in (folder / "ca.pem", folder / "client.pem"):
        path.write_text("\ufeff" + path.read_text(), newline="\r\n")
    (folder / "token").write_text(f"\ufeff{KEY}\r\n")
    return folder


def test_a_token_and_certificates_are_sent(folder):
    tls = ["--tls-cert", "server.pem", "--tls-key", "server.pem", "--tls-client-ca", "ca.pem"]
    keys = {"TURNWIRE_API_KEYS": f"alice={KEY}"}
    with ServerProcess(folder, agents.__file__, *tls, env=keys) as server:
        flags = ["--address", server.address, "--ca-cert", "ca.pem", "--client-cert", "client.pem"]
        chat = run("chat", "Hi", "-s", "mine", *flags, env={"TURNWIRE_TOKEN": KEY}, cwd=folder)
        listing = run("sessions", *flags, "--token-file", "token", cwd=folder)
        refused = run("sessions", *flags, "--token", "a-wrong-key", cwd=folder)

    assert (chat.returncode, "mine" in listing.stdout) == (0, True)
    assert refused.stderr.startswith("Error: UNAUTHENTICATED")
    assert "a-wrong-key" not in refused.stderr


def test_a_failed_handshake_leaves_the_log_as_json(folder, monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    tls = ["--tls-cert", "server.pem", "--tls-key", "server.pem"]
    with ServerProcess(folder, agents.__file__, *tls) as server:
        host, _, port = server.address.rpartition(":")
        with socket.create_connection((host, int(port))) as plain, suppress(ConnectionError):
            plain.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            while plain.recv(1024):
                pass
        server.terminate()

    assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"INFO"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--token", "two words"], "printable ASCII"),
        (["--token-file", "ca.pem"], "must hold one token"),
        (["--ca-cert", "token"], "--ca-cert: not a usable"),
        (["--client-cert", "ca.pem"], "--client-cert: not a usable"),
        (["--ca-cert", "ca.pem", "--no-tls"], "cannot be combined"),
    ],
)
def test_bad_credentials_are_named(turnwire, folder, flags, cause):
    result = turnwire("sessions", *flags, cwd=folder)

    assert (result.returncode, result.stderr[:7], cause in result.stderr) == (1, "Error: ", True)
