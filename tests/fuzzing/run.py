"""Fuzzes one target with atheris: `python -m tests.fuzzing.run scrubber -max_total_time=60`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["turnwire.scrubbing", "turnwire.models.wire"]):
    from tests.fuzzing import targets

if __name__ == "__main__":
    target = getattr(targets, sys.argv[1])
    # libFuzzer ends the process itself, so nothing could remove this folder afterwards.
    corpus = Path(tempfile.mkdtemp(prefix="turnwire-corpus-"))
    for number, seed in enumerate(targets.SEEDS[target]):
        (corpus / str(number)).write_bytes(seed)
    options = [f"-artifact_prefix={corpus}/", "-timeout=5", "-max_len=600", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], str(corpus), *options], target)
    atheris.Fuzz()
