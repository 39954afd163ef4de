"""Closes a turn that a crash left open."""

from turnwire import v1
from turnwire.agents.conversation import Conversation
from turnwire.agents.record import Carried, ModelCallBegan, read_notes
from turnwire.events import kinds
from turnwire.events.closing import Why, close_open, total_usage
from turnwire.events.frames import Frame
from turnwire.events.order import TurnOrder
from turnwire.events.queue import EventQueue
from turnwire.models.messages import AssistantMessage


def close_crashed_turn(queue: EventQueue, frames: list[Frame], record: bytes) -> None:
    notes = read_notes(record)
    queue.order = order = TurnOrder(
        call for note in notes if isinstance(note, Carried) for call in note.calls
    )
    usages = {}
    said: dict[str, list[str]] = {}
    for frame in frames:
        for event in frame.events():
            order.accept(event)
            if event.kind == kinds.TEXT_DELTA and not event.parent_id:
                said.setdefault(event.stream_id, []).append(event.delta)
            elif event.kind == kinds.MODEL_CALL_END:
                usages[event.stream_id] = event.model_call.usage
    models = {}
    for note in notes:
        if isinstance(note, ModelCallBegan) and note.stream_id not in usages:
            order.open_model_call(note.stream_id, note.parent_id)
            models[note.stream_id] = note.model
    cut = {subject.stream_id for _, subject in order.closing() if not subject.id}
    conversation = Conversation(queue)
    conversation.add_failures(close_open(queue, Why(), models=models))
    for stream_id, pieces in said.items():
        if stream_id in cut:
            # The user saw this much, so the model should know that it said it.
            conversation.add(AssistantMessage("".join(pieces)))
    outcome = v1.Outcome(reason=v1.TURN_END_REASON_INTERRUPTED, usage=total_usage(usages.values()))
    queue.put(kinds.TURN_END, outcome=outcome)
