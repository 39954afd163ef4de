"""Makes an agent's answer the turn's structured output."""

from turnwire import v1
from turnwire.agents.endings import Ending
from turnwire.agents.output import InvalidOutputError, OutputSchema
from turnwire.agents.run import Run
from turnwire.limits import FRAME_MARGIN


def judge_answer(run: Run, output: OutputSchema, answer: str) -> Ending:
    try:
        output_json = output.validate(answer)
    except InvalidOutputError as invalid:
        message = f"The answer does not match the output schema: {invalid}"
        error = run.error(v1.TURN_ERROR_REASON_INVALID_OUTPUT, message, retryable=True)
        return Ending(v1.TURN_END_REASON_ERROR, answer, error=error)
    limit = run.limits.max_frame_bytes - FRAME_MARGIN
    if len(output_json.encode()) > limit:
        message = f"The structured output is larger than {limit} bytes."
        error = run.error(v1.TURN_ERROR_REASON_OUTPUT_LIMIT, message)
        return Ending(v1.TURN_END_REASON_ERROR, answer, error=error)
    return Ending(text=answer, output_json=output_json)
