"""FastAPI streaming a LangGraph graph of one model call. It has no checkpointer."""

import json
from collections.abc import AsyncIterator

from common import lifespan, transport
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

# The default timeout costs a timer for each chunk.
model = ChatOpenAI(model="mock", http_async_client=transport, stream_chunk_timeout=None)


class Ask(BaseModel):
    message: str


async def answer(state: MessagesState) -> MessagesState:
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
app = FastAPI(lifespan=lifespan, telemetry={"tracing": False, "metrics": False, "logs": False})


@app.post("/chat")
async def chat(ask: Ask) -> StreamingResponse:
    return StreamingResponse(
        stream({"messages": [HumanMessage(ask.message)]}), media_type="text/event-stream"
    )


async def stream(state: MessagesState) -> AsyncIterator[str]:
    async for part in graph.astream(state, stream_mode="messages", version="v2"):
        if part["type"] == "messages" and (text := part["data"][0].content):
            yield f'data: {{"delta":{json.dumps(text)}}}\n\n'
    yield "data: [DONE]\n\n"
