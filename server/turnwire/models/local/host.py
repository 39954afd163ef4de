"""The child process that runs llama.cpp's server. `process.py` is its other half."""

import json
import os
import sys
import threading
from importlib.resources import files

import xllamacpp

from turnwire.errors import SetupError
from turnwire.models.local.process import READY

_LOG_ERRORS_ONLY = 1


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        params = _params(**settings)
    except (SetupError, OSError) as error:
        print(error)
        sys.exit(1)
    # Up to here stderr was the parent's, for the progress bar. Why a load fails goes to the pipe.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        sys.exit(str(error))
    print(f"\n{READY}{server.listening_address}", flush=True)
    # From here on llama.cpp's log can quote prompts, which can hold credentials.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    threading.Event().wait()


def _exit_with_parent() -> None:
    """The system closes the parent's end of stdin however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _params(path: str | None, key: str, context_tokens: int) -> xllamacpp.CommonParams:
    params = xllamacpp.CommonParams()
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.cors_origins = ""
    params.ui = False
    params.endpoint_slots = False
    params.model_alias = {"local"}
    params.verbosity = _LOG_ERRORS_ONLY
    params.n_ctx = context_tokens
    params.cache_ram_mib = 512
    # Its threads spin while they wait for each other, so taking every core slows them and us.
    threads = min(max((os.cpu_count() or 1) // 2, 1), 8)
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
    if path:
        params.model.path = path
    else:
        _set_up_demo_model(params)
    return params


def _set_up_demo_model(params: xllamacpp.CommonParams) -> None:
    from turnwire.models.local.download import demo_model_file

    params.model.path = str(demo_model_file())
    params.chat_template = files(__package__).joinpath("demo_template.jinja").read_text()
    params.n_ctx = min(params.n_ctx, 8192)
    params.sampling.temp = 0
    # At temperature 0 it can repeat itself until the window is full.
    params.n_predict = 512


if __name__ == "__main__":
    main()
