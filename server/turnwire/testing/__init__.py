"""Tools for testing agents and clients against a real server, with no model provider."""

from turnwire.models.base import Usage
from turnwire.testing.guarantees import GuaranteeBroken, check_guarantees
from turnwire.testing.scripted import Call, Fail, Say, ScriptedModel, Stop, Think, Wait
from turnwire.testing.serving import serve

__all__ = [
    "Call",
    "Fail",
    "GuaranteeBroken",
    "Say",
    "ScriptedModel",
    "Stop",
    "Think",
    "Usage",
    "Wait",
    "check_guarantees",
    "serve",
]
