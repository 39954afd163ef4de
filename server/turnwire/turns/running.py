"""A turn that the server is running, in a task that no call owns."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType

import msgspec

from turnwire import v1
from turnwire.agents.context import TurnContext
from turnwire.agents.conversation import CHECKING, Conversation
from turnwire.agents.endings import Ending, Interruption, Paused
from turnwire.agents.producers import Producers
from turnwire.agents.record import Carried, TakenOver, write_note
from turnwire.agents.roster import Roster
from turnwire.agents.run import Run
from turnwire.agents.scope import Scope
from turnwire.agents.structured import judge_answer
from turnwire.caller import Caller
from turnwire.events import kinds
from turnwire.events.closing import DECLINED, Why, close_open, discard_open_streams
from turnwire.events.order import TurnOrder
from turnwire.events.pending import PAUSE, SetState
from turnwire.events.queue import EventQueue
from turnwire.limits import Limits
from turnwire.models.messages import AssistantMessage, UserMessage
from turnwire.scrubbing import Secrets
from turnwire.store.errors import StoreError, UnreachableError
from turnwire.store.log import SessionLog
from turnwire.store.rows import TurnRow
from turnwire.store.store import Store
from turnwire.turns.earlier import EarlierConversations
from turnwire.turns.pauses import Pause, inheritable
from turnwire.turns.plans import AGENT, Plan
from turnwire.turns.takeover import MOST_TAKEOVERS, SETTINGS, Remains, Settings
from turnwire.turns.tickets import Ticket, describe_message
from turnwire.turns.validation import check_chat

_ANYBODY = Caller()
_READ_RETRY_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Host:
    """What all of a server's turns share."""

    store: Store
    roster: Roster
    limits: Limits
    earlier: EarlierConversations
    tasks: set[asyncio.Task[None]]
    inboxes: dict[SessionLog, list[Ticket]]
    """The requests that wait for each held session, in order."""
    on_stored: Callable[[SessionLog], None]


class RunningTurn:
    """Lives until its TURN_END is durable, or until it has been handed over."""

    def __init__(
        self, host: Host, log: SessionLog, row: TurnRow, caller: Caller, plan: Plan | None
    ) -> None:
        """`begin` or `take_over` must follow at once. With no plan, so must the turn's end."""
        self.row = row
        self.tickets: list[Ticket] = []
        """Its own, and those of the steers that have joined it."""
        self.stored = asyncio.Event()
        self._host = host
        self._log = log
        self._plan = plan
        self._earlier_seq = log.last_seq
        self._state: bytes | None = None
        self._interruption: Interruption | None = None
        self._takeovers = 0
        self._deadline: asyncio.TimerHandle | None = None
        self._agent_before = log.row.agent or host.roster.default_name
        producers = Producers(host.tasks)
        if plan is not None:
            log.row.agent = plan.agent
            # Started first, so that the first commit also holds the note of the first model call.
            producers.spawn(self._main(plan))
        queue = EventQueue(log.row.id, row.id, log.last_seq)
        host.store.attach(log, row, queue, host.on_stored)
        context = MappingProxyType(
            dict(plan.request.context) if plan and plan.request.context else {}
        )
        self.run = Run(
            queue=queue,
            conversation=Conversation(queue),
            producers=producers,
            secrets=Secrets(host.roster.resources.own_keys, log.credentials),
            limits=host.limits,
            context=TurnContext(caller, log.row.id, row.id, context),
            agent_name=log.row.agent,
            labels=log.row.labels,
            resources=host.roster.resources,
            admitted=queue.committed(),
            take_steer=self._take_steer,
            answers=plan.answers if plan else {},
        )

    def begin(self, ticket: Ticket, request: v1.ChatRequest, pause: Pause | None) -> None:
        run, queue, plan = self.run, self.run.queue, self._plan
        if pause is not None:
            queue.order = TurnOrder(pause.calls)
        queue.put(kinds.TURN_START)
        self._take_in(ticket, request, self.row.first_seq)
        if pause is not None:
            queue.put_effect(SetState(PAUSE, None))
            write_note(queue, Carried(pause.calls))
            if request.answers:
                self._state = pause.state
            else:
                run.conversation.add_failures(close_open(queue, DECLINED))
        if plan is None:
            return
        ask = plan.ask
        run.conversation.incoming = [*ask.history, ask.message] if ask.message else ask.history
        if run.conversation.incoming and plan.served.guards_input():
            run.conversation.begin_check()
        else:
            run.conversation.confirm()
        if plan.agent != self._agent_before:
            run.conversation.remember(AGENT, plan.agent)
        if plan.has_settings or ticket.caller != _ANYBODY:
            kept = inheritable(plan.request, plan.agent)
            kept.answers.extend(request.answers)
            settings = Settings(ticket.caller, kept.SerializeToString(), self._state)
            queue.put_effect(SetState(SETTINGS, msgspec.msgpack.encode(settings)))
            queue.at_end.append(SetState(SETTINGS, None))
        self._set_deadline(run.limits.turn_timeout)

    def take_over(self, remains: Remains, settings: Settings) -> None:
        run, queue = self.run, self.run.queue
        self.tickets.append(Ticket.of_turn(self.row, self._log.version))
        queue.order, queue.content_bytes = remains.order, remains.content_bytes
        queue.at_end.append(SetState(SETTINGS, None))
        run.usages += remains.usages.values()
        if self._plan is None:
            # The user saw this much, so the model should know that it said it.
            for text in remains.unfinished_text():
                run.conversation.add(AssistantMessage(text))
            run.conversation.add_failures(close_open(queue, Why(), models=remains.models))
            run.end(v1.TURN_END_REASON_INTERRUPTED)
            return
        discard_open_streams(queue, remains.models)
        write_note(queue, TakenOver())
        self._state, self._interruption = settings.state, remains.interruption()
        self._takeovers = remains.takeovers + 1
        run.conversation.memos.update(remains.memos)
        run.conversation.confirm()
        self._set_deadline(run.limits.turn_timeout - remains.age)

    def stop(self, reason: v1.TurnEndReason.ValueType) -> None:
        self.run.end(reason)

    def can_go_on_elsewhere(self, *, without_loss: bool) -> bool:
        """`without_loss` also asks that no tool be running whose outcome would stay unknown."""
        run, plan = self.run, self._plan
        if plan is None or run.queue.closed or self._takeovers >= MOST_TAKEOVERS:
            return False
        repeatable = plan.served.repeatable_tools(run.conversation.memos, self.row.id)
        if repeatable is None or run.conversation.memos.get(CHECKING) == self.row.id:
            return False
        executing = (call for call in run.queue.order.open_calls() if call.state == "executing")
        return not without_loss or all(call.tool in repeatable for call in executing)

    def release(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        # The run refers back to this turn, which would leave both to the cycle collector.
        self.run.take_steer = _no_steer
        self.stored.set()

    def _set_deadline(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._deadline = loop.call_later(seconds, self.stop, v1.TURN_END_REASON_TIMED_OUT)

    async def _main(self, plan: Plan) -> None:
        run, ask = self.run, plan.ask
        scope = Scope(
            run=run,
            conversation=run.conversation,
            producers=run.producers,
            thinking=ask.thinking,
            output=ask.output,
            client_tools=ask.client_tools,
            interruption=self._interruption,
        )
        try:
            if self._earlier_seq:
                run.conversation.continue_from(await self._earlier())
            await self._finish(plan, await plan.served.run(scope, self._state))
        except StoreError as error:
            run.log_exception("the store could not be read", error)
            run.end(v1.TURN_END_REASON_INTERRUPTED)
        # Nothing that an agent's code raises may stop the server or leave the turn open.
        except BaseException as error:
            if not run.queue.closed:
                run.log_exception(f"the agent {plan.agent} failed", error)
                message = f"The agent raised {type(error).__name__}."
                run.fail(run.error(v1.TURN_ERROR_REASON_AGENT, message))
        if run.conversation.compacted and run.queue.order.ended:
            self._log.row.record_from = self.row.first_seq

    async def _earlier(self) -> Conversation:
        last_seq = self._earlier_seq
        ends_a_turn = last_seq < self.row.first_seq
        while True:
            try:
                return await self._host.earlier.read(self._log.row, last_seq, ends_a_turn)
            except UnreachableError:
                await asyncio.sleep(_READ_RETRY_SECONDS)

    async def _finish(self, plan: Plan, ending: Ending | Paused) -> None:
        run, queue = self.run, self.run.queue
        if queue.pacer is not None:
            await queue.committed()
        if isinstance(ending, Paused):
            self._ask_for_input(plan, ending)
            return
        completed = ending.reason == v1.TURN_END_REASON_COMPLETED
        if completed and plan.ask.output and not ending.output_json:
            ending = judge_answer(run, plan.ask.output, ending.text)
        output_json = ending.output_json and run.secrets.redact_json(ending.output_json)
        run.end(ending.reason, error=ending.error, output_json=output_json)

    def _ask_for_input(self, plan: Plan, paused: Paused) -> None:
        queue = self.run.queue
        self.run.producers.stop()
        for question in paused.questions:
            queue.put(
                kinds.INPUT_REQUEST,
                input_request=question.request,
                parent_id=question.parent_id,
                stream_id=question.stream_id,
                id=question.call_id,
            )
        questions = {item.request.id: int(item.request.kind) for item in paused.questions}
        settings = inheritable(plan.request, plan.agent).SerializeToString()
        calls = queue.order.open_calls()
        pause = Pause(calls, questions, settings, paused.state, paused.takes_message)
        queue.put_effect(pause.save())
        self.run.end(v1.TURN_END_REASON_INPUT_REQUIRED)

    def _take_steer(self) -> UserMessage | None:
        for ticket in self._host.inboxes.get(self._log, ()):
            if ticket.steers and not ticket.cancelled and not self.run.queue.closed:
                request = v1.ChatRequest.FromString(ticket.request)
                if self._plan is not None and self._plan.may_be_joined_by(request):
                    self._host.inboxes[self._log].remove(ticket)
                    self._take_in(ticket, request, 0)
                    return check_chat(request, self.run.limits).message
        return None

    def _take_in(self, ticket: Ticket, request: v1.ChatRequest, first_seq: int) -> None:
        """A steer's stream begins at its USER_MESSAGE, which `first_seq` 0 stands for."""
        run, queue = self.run, self.run.queue
        before = queue.content_bytes
        queue.put(kinds.USER_MESSAGE, user_message=describe_message(request, run.secrets))
        run.free_bytes += queue.content_bytes - before
        for effect in ticket.take_in(self.row, first_seq or queue.last_seq):
            queue.put_effect(effect)
        self.tickets.append(ticket)


def _no_steer() -> None:
    return None
