"""Tells a repeat of a request from another request under the same id."""

from hashlib import sha256

from turnwire.v1 import ChatRequest

_MAY_DIFFER = ("after_seq", "context", "on_busy", "on_disconnect", "session_id")


class RequestIdentity:
    __slots__ = ("_content", "_session_id", "key")

    def __init__(self, owner: str, request: ChatRequest) -> None:
        # A request id holds no slash, so no two pairs give the same text.
        self.key = sha256(f"{owner}/{request.request_id}".encode()).digest()[:16]
        fixed = ChatRequest()
        fixed.CopyFrom(request)
        for field in _MAY_DIFFER:
            fixed.ClearField(field)  # type: ignore[arg-type]
        self._content = sha256(fixed.SerializeToString(deterministic=True)).digest()
        self._session_id = request.session_id

    @property
    def fingerprint(self) -> bytes:
        return self._with_session(self._session_id)

    def repeats(self, fingerprint: bytes | None, session_id: str) -> bool:
        """Whether this is the first request again, perhaps with the session id that it got."""
        return fingerprint == self.fingerprint or (
            self._session_id == session_id and fingerprint == self._with_session("")
        )

    def _with_session(self, session_id: str) -> bytes:
        return sha256(self._content + session_id.encode()).digest()[:16]
