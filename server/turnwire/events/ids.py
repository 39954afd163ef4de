"""The ids that the server makes, and the form of those that others choose."""

import os
import re
import time

CLIENT_ID = re.compile(r"[A-Za-z0-9._:@-]{1,128}")
SERVER_ID = re.compile(r"[a-z]+_[0-9a-f]{24}")
"""The form that `new_id` gives."""


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def new_stream_id(*, model_call: bool) -> str:
    return new_id("stream" if model_call else "code")


def is_model_call(stream_id: str) -> bool:
    """False for what an agent's own code writes, which has no MODEL_CALL_END."""
    return not stream_id.startswith("code_")


def new_session_id() -> str:
    # The time comes first so that new sessions share a page of the store's index.
    return f"session_{int(time.time()):08x}{os.urandom(12).hex()}"
