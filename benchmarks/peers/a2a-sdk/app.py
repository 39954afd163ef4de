"""An A2A agent over gRPC that streams the model's text as one artifact. Tasks stay in memory."""

import sys

import grpc
import uvloop
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from common import completions, lifespan


class Relay(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message is not None
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        stream = await completions.create(
            model="mock",
            messages=[{"role": "user", "content": context.get_user_input()}],
            stream=True,
        )
        begun = False
        async with stream:
            async for chunk in stream:
                if chunk.choices and (text := chunk.choices[0].delta.content):
                    await updater.add_artifact([Part(text=text)], "answer", append=begun)
                    begun = True
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


async def main() -> None:
    card = AgentCard(name="relay", capabilities=AgentCapabilities(streaming=True))
    # By default the store copies the whole task, with its text so far, at every token.
    handler = DefaultRequestHandler(Relay(), InMemoryTaskStore(use_copying=False), card)
    server = grpc.aio.server()
    add_A2AServiceServicer_to_server(GrpcHandler(handler), server)
    async with lifespan(server):
        server.add_insecure_port(sys.argv[1])
        await server.start()
        await server.wait_for_termination()


uvloop.run(main())
