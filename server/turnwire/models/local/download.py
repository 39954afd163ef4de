"""Fetches the demonstration model the first time that it is needed."""

import sys
from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_download

from turnwire.errors import SetupError
from turnwire.models.local.convert import convert

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
REVISION = "a10cc1512eabd3dde888204e902eca88bddb4951"


def demo_model_file() -> Path:
    target = cached_assets_path("turnwire", REPOSITORY, REVISION) / "q8_0.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print(f"Fetching {REPOSITORY} (724 MB). This happens once.", file=sys.stderr)
            config, tokenizer = _download("config.json"), _download("tokenizer.json")
            weights = _download("model.safetensors")
            print("Converting it for llama.cpp.", file=sys.stderr)
            partial = target.with_suffix(".partial")
            convert(config, tokenizer, weights, partial)
            partial.replace(target)
    return target


def _download(name: str) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, name, revision=REVISION))
    except Exception as error:  # The hub raises its HTTP library's errors as well as its own.
        raise SetupError(
            f"cannot download {REPOSITORY}: {error}\n"
            "To run a model that you already have, use local:FILE.gguf."
        ) from None
