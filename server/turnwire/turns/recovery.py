"""Closes a turn that a crash left open."""

from turnwire import v1
from turnwire.agents.record import ModelCallBegan, read_notes, write_note
from turnwire.events import kinds
from turnwire.events.closing import close_turn, total_usage
from turnwire.events.frames import Frame
from turnwire.events.queue import EventQueue
from turnwire.models.messages import AssistantMessage


def close_crashed_turn(queue: EventQueue, frames: list[Frame], record: bytes) -> None:
    usages = {}
    said: list[str] = []
    for frame in frames:
        for event in frame.events():
            queue.order.accept(event)
            if event.kind == kinds.TEXT_DELTA:
                said.append(event.delta)
            elif event.kind == kinds.MODEL_CALL_END:
                usages[event.stream_id] = event.model_call.usage
                said.clear()
    model = ""
    for note in read_notes(record):
        if isinstance(note, ModelCallBegan) and note.stream_id not in usages:
            queue.order.open_stream(note.stream_id)
            model = note.model
    if said:
        # The user saw this much, so the model should know that it said it.
        write_note(queue, AssistantMessage("".join(said)))
    usage = total_usage(usages.values())
    close_turn(queue, v1.Outcome(reason=v1.TURN_END_REASON_INTERRUPTED, usage=usage), model)
