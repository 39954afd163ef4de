"""Loads the files of `Tls`, and says what is wrong with them."""

import ssl
from codecs import BOM_UTF8
from os import PathLike
from pathlib import Path

from turnwire.auth.settings import Tls
from turnwire.errors import SetupError


def read_pem(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None


def server_context(tls: Tls) -> ssl.SSLContext:
    """Raises `SetupError` for files that gRPC would refuse without a reason."""

    def refuse_password() -> str:
        raise SetupError(f"the TLS key {tls.key} must not be encrypted")

    for path in filter(None, (tls.cert, tls.key, tls.client_ca)):
        read_pem(path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert, tls.key, refuse_password)
    except ssl.SSLError as error:
        mismatch = "MISMATCH" in str(error.reason)
        problem = "do not belong together" if mismatch else "are not a PEM certificate and key"
        raise SetupError(f"{tls.cert} and {tls.key} {problem}") from None
    if tls.client_ca:
        try:
            context.load_verify_locations(tls.client_ca)
        except ssl.SSLError:
            raise SetupError(f"{tls.client_ca} holds no PEM certificate") from None
        context.verify_mode = ssl.CERT_REQUIRED
    return context
