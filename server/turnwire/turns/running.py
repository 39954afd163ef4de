"""A turn that the server is running, in a task that no call owns."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType

from turnwire import v1
from turnwire.agents.context import TurnContext
from turnwire.agents.conversation import Conversation
from turnwire.agents.endings import Ending, Paused
from turnwire.agents.producers import Producers
from turnwire.agents.record import Carried, write_note
from turnwire.agents.roster import Roster
from turnwire.agents.run import Run
from turnwire.agents.scope import Scope
from turnwire.agents.structured import judge_answer
from turnwire.events import kinds
from turnwire.events.closing import DECLINED, close_open
from turnwire.events.pending import SetState
from turnwire.limits import Limits
from turnwire.models.messages import UserMessage
from turnwire.scrubbing import Secrets
from turnwire.store.log import SessionLog
from turnwire.store.rows import StoreError, TurnRow
from turnwire.store.store import Store
from turnwire.turns.pauses import PAUSE, Pause, inheritable
from turnwire.turns.plans import Plan
from turnwire.turns.tickets import Ticket
from turnwire.turns.validation import check_chat


@dataclass(frozen=True, slots=True)
class Host:
    """What all of a server's turns share."""

    store: Store
    roster: Roster
    limits: Limits
    tasks: set[asyncio.Task[None]]
    inboxes: dict[SessionLog, list[Ticket]]
    """The requests that wait for each session, in order."""
    on_stored: Callable[[SessionLog], None]


class RunningTurn:
    """Lives from a turn's first event until its TURN_END is durable."""

    def __init__(
        self,
        host: Host,
        log: SessionLog,
        ticket: Ticket,
        request: v1.ChatRequest,
        secrets: Secrets,
        pause: Pause | None,
    ) -> None:
        """Puts the turn's first events. `start` or `stop` must follow before the next await."""
        self.row = TurnRow(log.row.key, log.last_seq + 1, ticket.turn_id)
        self.tickets: list[Ticket] = []
        """Its own, and those of the steers that have joined it."""
        self.stored = asyncio.Event()
        self._host = host
        self._log = log
        self._pause = pause
        self._deadline: asyncio.TimerHandle | None = None
        self._plan: Plan | None = None
        # Started first, so that the first commit also holds the note of the first model call.
        producers = Producers(host.tasks)
        producers.spawn(self._main())
        queue = host.store.begin_turn(log, self.row, pause.calls if pause else [], host.on_stored)
        context = MappingProxyType(dict(request.context))
        queue.put(kinds.TURN_START)
        self.run = run = Run(
            queue=queue,
            conversation=Conversation(queue),
            producers=producers,
            secrets=secrets,
            limits=host.limits,
            context=TurnContext(ticket.caller, log.row.id, self.row.id, context),
            agent_name=log.row.agent,
            labels=log.row.labels,
            resources=host.roster.resources,
            admitted=queue.committed(),
            take_steer=self._take_steer,
        )
        self._take_in(ticket, request, self.row.first_seq)
        if pause is not None:
            queue.put_effect(SetState(PAUSE, None))
            write_note(queue, Carried(pause.calls))
            if not request.answers:
                run.conversation.add_failures(close_open(queue, DECLINED))

    def start(self, plan: Plan) -> None:
        run, ask = self.run, plan.ask
        self._plan, run.answers = plan, plan.answers
        run.conversation.incoming = [*ask.history, ask.message] if ask.message else ask.history
        if not plan.served.guards_input():
            run.conversation.confirm()
        self._deadline = asyncio.get_running_loop().call_later(
            run.limits.turn_timeout, self.stop, v1.TURN_END_REASON_TIMED_OUT
        )

    def stop(self, reason: v1.TurnEndReason.ValueType) -> None:
        self.run.end(reason)

    def release(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        # The run refers back to this turn, which would leave both to the cycle collector.
        self.run.take_steer = _no_steer
        self.stored.set()

    async def _main(self) -> None:
        plan = self._plan
        assert plan is not None, "a turn that is not started is stopped before its task runs"
        run, session, first_seq = self.run, self._log.row, self.row.first_seq
        try:
            if first_seq > 1:
                queries = self._host.store.queries
                record = await queries.record(session.key, session.record_from, first_seq - 1)
                run.conversation.load_earlier(record)
            await self._finish(plan, await self._run_agent(plan))
        except StoreError as error:
            run.log_exception("the store could not be read", error)
            run.end(v1.TURN_END_REASON_INTERRUPTED)
        # Nothing that an agent's code raises may stop the server or leave the turn open.
        except BaseException as error:
            if not run.queue.closed:
                run.log_exception(f"the agent {plan.agent} failed", error)
                message = f"The agent raised {type(error).__name__}."
                run.fail(run.error(v1.TURN_ERROR_REASON_AGENT, message))
        if run.conversation.compacted:
            session.record_from = first_seq

    async def _run_agent(self, plan: Plan) -> Ending | Paused:
        run, ask = self.run, plan.ask
        scope = Scope(
            run=run,
            conversation=run.conversation,
            producers=run.producers,
            thinking=ask.thinking,
            output=ask.output,
            client_tools=ask.client_tools,
        )
        state = self._pause.state if self._pause and plan.answers else None
        return await plan.served.run(scope, state)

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
        settings = inheritable(plan.request, plan.agent)
        queue.put_effect(Pause(queue.order.open_calls(), questions, settings, paused.state).save())
        self.run.end(v1.TURN_END_REASON_INPUT_REQUIRED)

    def _take_steer(self) -> UserMessage | None:
        inbox = self._host.inboxes.get(self._log, ())
        for ticket in inbox:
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


def describe_message(request: v1.ChatRequest, secrets: Secrets) -> v1.UserMessage:
    message = v1.UserMessage(text=secrets.redact(request.message), request_id=request.request_id)
    for item in request.attachments:
        name, size = secrets.redact(item.name), len(item.data) or None
        message.attachments.add(media_type=item.media_type, name=name, size_bytes=size)
    return message
