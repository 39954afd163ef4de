"""Finds credentials. One pass spots the clues, and a pattern runs only at its own clue."""

from collections import defaultdict
from collections.abc import Iterator

from ahocorasick_rs import BytesAhoCorasick

from turnwire.scrubbing.named import VALUE_CLUE, NamedValues
from turnwire.scrubbing.names import NAME_CLUES
from turnwire.scrubbing.shapes import SHAPES, Shape
from turnwire.scrubbing.spans import Span

# Text is searched a window at a time, so that the list of hits stays small.
_WINDOW = 1 << 16


class _Clues:
    def __init__(self, clues: list[str]) -> None:
        self._automaton = BytesAhoCorasick([clue.encode() for clue in clues])
        self._overlap = max(map(len, clues))

    def occur_in(self, text: str) -> bool:
        return bool(self._hits(text)) if len(text) < _WINDOW else any(self.find(text))

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the index and the position of each clue."""
        for offset in range(0, len(text), _WINDOW):
            for index, start, _ in self._hits(text[offset : offset + _WINDOW + self._overlap]):
                if start < _WINDOW:
                    yield index, offset + start

    def _hits(self, text: str) -> list[tuple[int, int, int]]:
        folded = text.encode("ascii", "replace").lower()  # a byte for a character keeps positions
        return self._automaton.find_matches_as_indexes(folded, overlapping=True)


_NAMES = [*NAME_CLUES, VALUE_CLUE]
_SHAPE_OF_CLUE = [shape for shape in SHAPES for _ in shape.clues]
_NAME_CLUES = _Clues(_NAMES)
_ALL_CLUES = _Clues([clue for shape in SHAPES for clue in shape.clues] + _NAMES)

has_clue = _ALL_CLUES.occur_in


def credentials_in_text(text: str) -> list[Span]:
    spans = list(_scan(text)) if has_clue(text) else []
    for span in tuple(spans):
        # A secret may be a whole configuration, of which a model would quote one value.
        for inner in _scan(text[span.start : span.end]):
            spans.append(span._replace(credentials=inner.credentials))
    return spans


def _scan(text: str) -> Iterator[Span]:
    named = None
    done: defaultdict[Shape, int] = defaultdict(int)
    for index, position in _ALL_CLUES.find(text):
        if index >= len(_SHAPE_OF_CLUE):
            named = named or NamedValues(text, in_json=False)
            yield from named.find(position)
        elif position >= done[shape := _SHAPE_OF_CLUE[index]]:
            span, done[shape] = shape.find(text, position)
            if span:
                yield span


def credentials_in_json(document: str) -> Iterator[Span]:
    """Those that the document's keys give away. Its strings are searched as text."""
    named = NamedValues(document, in_json=True)
    for _, position in _NAME_CLUES.find(document):
        yield from named.find(position)
