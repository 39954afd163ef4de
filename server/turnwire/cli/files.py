"""Reads the files that flags name."""

from pathlib import Path

from turnwire.errors import SetupError


def read_bytes(path: Path, flag: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise SetupError(f"{flag}: cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise SetupError(f"{flag}: {path} is over the limit of {limit:,} bytes")
    return data


def read_text(path: Path, flag: str, limit: int) -> str:
    return decode(read_bytes(path, flag, limit), f"{flag}: {path}")


def decode(data: bytes, source: str) -> str:
    """Gives the same text whatever the line ends, byte order mark and blank lines around it."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SetupError(f"{source} is not UTF-8 text: see byte {error.start}") from None
    if "\0" in text:
        raise SetupError(f"{source} is not UTF-8 text: it holds a NUL byte")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\n").rstrip()
