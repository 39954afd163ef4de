"""Short, lower-case names for the contract's enums."""

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from turnwire import v1


def _short_names(enum: EnumTypeWrapper, prefix: str) -> dict[int, str]:
    return {number: name.removeprefix(prefix).lower() for name, number in enum.items()}


TURN_ENDS = _short_names(v1.TurnEndReason, "TURN_END_REASON_")  # type: ignore[arg-type]
TURN_ENDS[v1.TURN_END_REASON_UNSPECIFIED] = "handed_over"
TURN_ERRORS = _short_names(v1.TurnErrorReason, "TURN_ERROR_REASON_")  # type: ignore[arg-type]
FINISHES = _short_names(v1.FinishReason, "FINISH_REASON_")  # type: ignore[arg-type]
REFUSALS = _short_names(v1.ErrorReason, "ERROR_REASON_")  # type: ignore[arg-type]
