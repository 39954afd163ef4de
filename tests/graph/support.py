"""A LangChain model that follows a script, and small graphs to put it in."""

import asyncio
import json
from typing import Any
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from turnwire.testing import Call, Say, Stop, Think, Usage, Wait


class ScriptedChat(BaseChatModel):
    """Takes the steps of `ScriptedModel`, and exceptions. It refuses unpaired calls."""

    replies: Any
    prompts: list

    def __init__(self, *replies, **fields):
        super().__init__(replies=iter(replies), prompts=[], **fields)

    @property
    def _llm_type(self):
        return "scripted"

    @property
    def heard(self):
        """Its last prompt, as text."""
        return [message.text for message in self.prompts[-1]]

    def bind_tools(self, tools, **options):
        return self.bind(**options)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, stop=None, run_manager=None, **options):
        for step in self._steps(messages):
            yield from _chunks(step)

    async def _astream(self, messages, stop=None, run_manager=None, **options):
        for step in self._steps(messages):
            if isinstance(step, Wait):
                await (step.until or asyncio.Event()).wait()
            else:
                for chunk in _chunks(step):
                    yield chunk

    def _steps(self, messages):
        due = set()
        for message in messages:
            if isinstance(message, ToolMessage):
                due.remove(message.tool_call_id)
            else:
                assert not due, "a call has no result"
                due = {call["id"] for call in getattr(message, "tool_calls", ())}
        assert not due, "a call has no result"
        self.prompts.append(messages)
        reply = next(self.replies)
        return reply if isinstance(reply, list) else [reply]


def _chunks(step):
    match Say(step) if isinstance(step, str) else step:
        case Say(pieces=pieces):
            chunks = [AIMessageChunk(piece) for piece in pieces]
        case Think(pieces=pieces):
            chunks = [AIMessageChunk([{"type": "reasoning", "reasoning": p}]) for p in pieces]
        case Call(name, arguments):
            text, index = json.dumps(arguments), uuid4().int % 2**30
            parts = [{"name": name, "id": f"id{index}", "args": text[:3]}, {"args": text[3:]}]
            chunks = [AIMessageChunk("", tool_call_chunks=[p | {"index": index}]) for p in parts]
        case Usage(input_tokens=read, output_tokens=written):
            counts = {"input_tokens": read, "output_tokens": written, "total_tokens": 0}
            chunks = [AIMessageChunk("", usage_metadata=counts)]
        case Stop(finish):
            chunks = [AIMessageChunk("", response_metadata={"finish_reason": finish})]
        case AIMessageChunk():
            chunks = [step]
        case _:
            raise step
    return [ChatGenerationChunk(message=chunk) for chunk in chunks]


def chain(state=MessagesState, checkpointer=None, context=None, **nodes):
    """The nodes, one after another."""
    builder = StateGraph(state, context_schema=context).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer)


def asks(model):
    async def node(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    return node


def says(text):
    return lambda state: {"messages": [AIMessage(text)]}


def tool_loop(model, tools, **options):
    """The hand-built agent, in which all calls of a reply share one run of the tool node."""
    builder = StateGraph(MessagesState).add_node("model", asks(model))
    builder.add_node("tools", ToolNode(tools) if isinstance(tools, list) else tools)
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition).compile(**options)
