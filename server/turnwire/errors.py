"""The error for anything that an operator or an agent's author must put right."""


class SetupError(Exception):
    """The server cannot start as it is set up. The message says what to change."""
