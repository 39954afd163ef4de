"""Keeps credentials out of events, and makes the summary of a tool's result."""

from turnwire.scrubbing.known import Redactor
from turnwire.scrubbing.secrets import Secrets
from turnwire.scrubbing.spans import REDACTED, well_formed
from turnwire.scrubbing.summaries import (
    SUMMARY_LIMIT,
    Presented,
    SummaryPolicy,
    present_error,
    present_result,
)

__all__ = [
    "REDACTED",
    "SUMMARY_LIMIT",
    "Presented",
    "Redactor",
    "Secrets",
    "SummaryPolicy",
    "present_error",
    "present_result",
    "well_formed",
]
