"""Collects the reasoning that a Chat Completions server wants back."""

from turnwire.models.wire.codec import Json

_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class ReasoningDetails:
    """OpenRouter's `reasoning_details`, put together again from their fragments."""

    def __init__(self) -> None:
        self._entries: list[tuple[Json, list[str]]] = []
        self._open: dict[str, tuple[Json, list[str]]] = {}

    def add(self, fragments: list[Json]) -> str:
        """Gives the readable text in the fragments."""
        readable = ""
        for fragment in fragments:
            text_field = _TEXT_FIELDS.get(str(fragment.get("type")))
            if text_field is None:
                self._entries.append((fragment, []))
                self._open.clear()
                continue
            key = f"{text_field} {fragment.get('index')}"
            piece = str(fragment.get(text_field) or "")
            # Text after a signature belongs to the next block, even under the same index.
            if key not in self._open or (piece and self._open[key][0].get("signature")):
                self._open[key] = (fragment, [])
                self._entries.append(self._open[key])
            entry, pieces = self._open[key]
            entry.update({name: value for name, value in fragment.items() if value})
            pieces.append(piece)
            readable += piece
        return readable

    def whole(self) -> list[Json]:
        return [
            {**entry, _TEXT_FIELDS[entry["type"]]: "".join(pieces)} if pieces else entry
            for entry, pieces in self._entries
            if not _lacks_its_signature(entry)
        ]


def _lacks_its_signature(entry: Json) -> bool:
    is_signed_kind = str(entry.get("format")).startswith("anthropic")
    return is_signed_kind and entry.get("type") == "reasoning.text" and not entry.get("signature")
