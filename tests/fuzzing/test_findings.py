"""The fuzzer's seeds, and the inputs that it has found something with."""

import pytest

from tests.fuzzing.targets import DECODERS, SEEDS, events_of


@pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)
def test_the_seeds_pass(target):
    for seed in SEEDS[target]:
        target(seed)


def test_two_events_with_no_blank_line_are_refused_however_they_are_split():
    line = b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n'
    joined, junk = line * 2 + b"\n", b"data: [DNNE]\n\n"

    assert events_of(DECODERS[0], [joined, junk]) is None
    assert events_of(DECODERS[0], [joined + junk]) is None
