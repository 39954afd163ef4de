"""A tool that a request declares and the client runs."""

from msgspec import Struct

from turnwire.agents.output import OutputSchema
from turnwire.models.base import ToolSpec


class ClientTool(Struct, frozen=True):
    spec: ToolSpec
    parameters: OutputSchema
