"""A model on this machine, with no key. It needs the `local` extra."""

from turnwire.models.local.model import LocalModel

__all__ = ["LocalModel"]
