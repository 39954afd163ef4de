"""Addresses to listen on."""

import re
import socket
from ipaddress import ip_address

from turnwire.errors import SetupError

_ADDRESS = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]+):(?P<port>[0-9]{1,5})")


def split_address(listen: str) -> tuple[str, int]:
    """The host, without brackets, and the port."""
    address = _ADDRESS.fullmatch(listen)
    if not address or int(address["port"]) > 65535:
        raise SetupError(f"the address to listen on must be HOST:PORT, not {listen!r}")
    return address["host"].strip("[]"), int(address["port"])


def with_port(listen: str, port: int) -> str:
    return f"{listen.rpartition(':')[0]}:{port}"


def is_loopback(host: str) -> bool:
    """No name but `localhost` counts, because what a name stands for can change."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_free(listen: str) -> None:
    """Raises `SetupError` unless it is free to listen on. gRPC would not say why it is not."""
    family = socket.AF_INET6 if listen.startswith("[") else socket.AF_INET
    try:
        socket.create_server(split_address(listen), family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise SetupError(f"cannot listen on {listen}: {cause}") from None
