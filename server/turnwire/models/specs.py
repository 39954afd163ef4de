"""Makes a model from a spec such as `anthropic:claude-sonnet-4-5`."""

from difflib import get_close_matches
from pathlib import Path

from turnwire import models
from turnwire.errors import SetupError
from turnwire.models.base import Model
from turnwire.models.presets import PRESETS


def resolve_model(spec: str) -> Model:
    """Takes `PROVIDER:NAME` or `local[:FILE.gguf]`. It does no I/O."""
    provider, _, name = (part.strip() for part in spec.partition(":"))
    if provider == "local":
        from turnwire.models.local import LocalModel

        return LocalModel(Path(name).expanduser() if name else None)
    if provider not in PRESETS:
        providers = [*PRESETS, "local"]
        guess = "".join(f" Did you mean {p}?" for p in get_close_matches(provider, providers, 1))
        raise SetupError(
            f"The model {spec!r} names no known provider.{guess} "
            f"Write PROVIDER:NAME, with one of: {', '.join(providers)}."
        )
    model: Model = getattr(models, PRESETS[provider].adapter)(name, provider=provider)
    return model


def keys_in_environment() -> list[str]:
    """Every provider's key that is set, used or not: a tool could come across any of them."""
    return sorted({key for preset in PRESETS.values() if (key := preset.key_in_environment())})
