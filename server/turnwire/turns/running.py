"""A turn that the server is running, in a task that no call owns."""

import asyncio
from collections.abc import Callable
from types import MappingProxyType

from turnwire import v1
from turnwire.agents.context import TurnContext
from turnwire.agents.loop import run_agent
from turnwire.agents.record import Conversation
from turnwire.agents.roster import ServedAgent
from turnwire.agents.run import Run
from turnwire.events import kinds
from turnwire.events.ids import new_id
from turnwire.limits import Limits
from turnwire.scrubbing import Secrets
from turnwire.store.log import SessionLog
from turnwire.store.rows import StoreError, TurnRow
from turnwire.store.store import Store
from turnwire.turns.repeats import RequestIdentity
from turnwire.turns.validation import Ask


class RunningTurn:
    """Lives from a turn's admission until its TURN_END is durable."""

    def __init__(
        self,
        *,
        store: Store,
        log: SessionLog,
        served: ServedAgent,
        request: v1.ChatRequest,
        ask: Ask,
        identity: RequestIdentity | None,
        secrets: Secrets,
        limits: Limits,
        tasks: set[asyncio.Task[None]],
        on_stored: Callable[[SessionLog], None],
    ) -> None:
        self.log = log
        self.row = TurnRow(log.row.key, log.last_seq + 1, new_id("turn"))
        if identity is not None:
            self.row.request_key, self.row.fingerprint = identity.key, identity.fingerprint
        self.stored = asyncio.Event()
        self._store = store
        queue = store.begin_turn(log, self.row, on_stored)
        queue.put(kinds.TURN_START)
        queue.put(kinds.USER_MESSAGE, user_message=_describe(ask, request.request_id, secrets))
        self._run = Run(
            served=served,
            queue=queue,
            conversation=Conversation(queue, ask.history, ask.message),
            secrets=secrets,
            limits=limits,
            context=TurnContext(log.row.id, self.row.id, MappingProxyType(dict(request.context))),
            thinking=ask.thinking,
            output=ask.output,
            admitted=queue.committed(),
            server_tasks=tasks,
        )
        self._run.spawn(self._main())
        self._deadline = asyncio.get_running_loop().call_later(
            limits.turn_timeout, self.stop, v1.TURN_END_REASON_TIMED_OUT
        )

    def stop(self, reason: v1.TurnEndReason.ValueType) -> None:
        self._run.end(reason)

    def release(self) -> None:
        self._deadline.cancel()
        self.stored.set()

    async def _main(self) -> None:
        run, session, first_seq = self._run, self.log.row, self.row.first_seq
        try:
            if first_seq > 1:
                record = self._store.queries.record(session.key, session.record_from, first_seq - 1)
                run.conversation.load_earlier(await record)
            await run_agent(run)
        except StoreError as error:
            run.log_exception("the store could not be read", error)
            run.end(v1.TURN_END_REASON_INTERRUPTED)
        # Nothing that an agent's code raises may stop the server or leave the turn open.
        except BaseException as error:
            if not run.queue.closed:
                run.log_exception(f"the agent {run.served.name} failed", error)
                message = f"The agent raised {type(error).__name__}."
                run.fail(run.error(v1.TURN_ERROR_REASON_AGENT, message))
        if run.conversation.compacted:
            session.record_from = first_seq


def _describe(ask: Ask, request_id: str, secrets: Secrets) -> v1.UserMessage:
    message = v1.UserMessage(text=secrets.redact(ask.message.text), request_id=request_id)
    for item in ask.message.attachments:
        size = len(item.data) or None
        name = secrets.redact(item.name)
        message.attachments.add(media_type=item.media_type, name=name, size_bytes=size)
    return message
