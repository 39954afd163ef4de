"""What travels with a call besides its request: the token, and the caller's own metadata."""

import re
from collections.abc import Mapping

Metadata = Mapping[str, str]


def bearer(token: str) -> Metadata:
    if not re.fullmatch(r"[!-~]*", token):
        raise ValueError("the token must be printable ASCII, without spaces or line breaks")
    return {"authorization": f"Bearer {token}"} if token else {}


def checked(metadata: Metadata | None) -> Metadata:
    """A copy with lower-case names. gRPC's own complaint would look like a broken connection."""
    copy = {name.lower(): value for name, value in (metadata or {}).items()}
    for name, value in copy.items():
        if not re.fullmatch(r"[0-9a-z_.-]+(?<!-bin)", name) or not re.fullmatch(r"[ -~]*", value):
            raise ValueError(f"the metadata {name!r} needs a plain name and printable ASCII")
    return copy
