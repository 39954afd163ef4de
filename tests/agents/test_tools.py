import asyncio
import json
import threading
from datetime import date
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.turns import eventually, served
from turnwire import Agent, Limits, SetupError, ToolContext, ToolError, tool, v1
from turnwire.events import kinds
from turnwire.testing import Call, ScriptedModel


class Traveller(BaseModel):
    name: str


async def run_once(function, arguments="{}", **options):
    """The events of a turn that calls the tool once, and what the model was told."""
    model = ScriptedModel(Call(function.__name__, arguments), "Done.")
    async with served(Agent(model, tools=[function]), **options) as caller:
        events = await caller.chat()
    assert events.reason == "COMPLETED"
    return events, model.requests[1].messages[-1]


async def test_the_schema_comes_from_the_signature_and_the_docstring():
    def book(
        day: date,
        who: Traveller,
        ctx: ToolContext,
        seats: Annotated[int, Field(ge=1)] = 1,
        schema: Literal["a", "b"] = Field("a", description="Its own."),
    ):
        """Book a trip.

        Args:
            day: When to leave.
        """
        return [day.isoformat(), who.name, seats, schema]

    async with served(Agent(ScriptedModel(), tools=[book], description="Travel")) as caller:
        [agent] = (await caller.stub.ListAgents(v1.ListAgentsRequest())).agents
    assert (agent.name, agent.description) == ("agent", "Travel")
    assert (agent.tools[0].name, agent.tools[0].description) == ("book", "Book a trip.")
    schema = json.loads(agent.tools[0].parameters_json)
    assert schema["required"] == ["day", "who"]
    assert schema["properties"] == {
        "day": {"type": "string", "format": "date", "description": "When to leave."},
        "who": {"$ref": "#/$defs/Traveller"},
        "seats": {"type": "integer", "minimum": 1, "default": 1},
        "schema": {"type": "string", "enum": ["a", "b"], "default": "a", "description": "Its own."},
    }
    _, result = await run_once(book, {"day": "2027-03-01", "who": {"name": "A"}, "seats": "2"})
    assert result.content == '["2027-03-01","A",2,"a"]'


def test_a_tool_can_still_be_called_and_bound_arguments_are_hidden_from_the_model():
    def query(sql: str, connection: object):
        """Run SQL."""
        return connection

    bound = tool(partial(query, connection="db"), name="query")
    assert bound(sql="x") == "db"
    assert (bound.spec.description, list(bound.spec.parameters["properties"])) == (
        "Run SQL.",
        ["sql"],
    )


def takes_anything(*values): ...
def takes_a_lock(lock: threading.Thread): ...
def names_nothing(value: "Missing"): ...  # noqa: F821
def fine(): ...
def yields():
    yield 1


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: tool(takes_anything), "values is variadic"),
        (lambda: tool(takes_a_lock), "takes_a_lock have no schema"),
        (lambda: tool(names_nothing), "'Missing' is not defined"),
        (lambda: tool(yields), "yields"),
        (lambda: tool(lambda: 1), "'<lambda>' does not"),
        (lambda: tool(fine, timeout=0), "more than 0"),
        (lambda: tool(fine, timout=1), "unknown option: timout"),
        (lambda: tool(fine, summary_fields="status"), "a list of names"),
        (lambda: Agent("m", tools=[fine, fine]), "2 tools named fine"),
        (lambda: Agent("m", tools=fine), "must be a list"),
        (lambda: Agent("m", tools=["fine"]), "must be a function, not str"),
        (lambda: Agent("m", max_rounds=0), "max_rounds must be at least 1"),
        (lambda: Agent("m", thinking="max"), "off, low, medium, high"),
        (lambda: Agent(None), "not NoneType"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(declare, cause):
    with pytest.raises(SetupError, match=cause):
        declare()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ('{"count": "many"}', "count: Input should be a valid integer"),
        ("{}", "count: Field required"),
        ('{"count": 1, "force": true}', "force: Extra inputs are not permitted"),
        ('{"count": 1', "Invalid JSON"),
        ("[1]", "Input should be an object"),
        ("[" * 5000, "Invalid JSON"),
    ],
)
async def test_bad_arguments_go_back_to_the_model_and_the_tool_does_not_run(arguments, problem):
    def order(count: int):
        pytest.fail("it ran")

    model = ScriptedModel(Call("order", arguments), "Sorry.")
    async with served(Agent(model, tools=[order])) as caller:
        events = await caller.chat()
    _, asked, result = model.requests[1].messages
    assert problem in events.tool_ends[0].error_summary
    assert result.is_error
    assert problem in result.content
    assert isinstance(json.loads(asked.calls[0].arguments), dict)


async def test_an_unknown_tool_is_a_failed_call_that_names_the_real_ones():
    model = ScriptedModel(Call("fnie", ""), "Sorry.")
    async with served(Agent(model, tools=[fine])) as caller:
        events = await caller.chat()
    assert (
        events.tool_ends[0].error_summary == "There is no tool named 'fnie'. The tools are: fine."
    )


async def test_tools_run_side_by_side_and_results_go_back_in_the_order_asked():
    meeting = threading.Barrier(41)
    first_may_end = asyncio.Event()

    async def slow():
        await asyncio.to_thread(meeting.wait, 20)
        await first_may_end.wait()
        return "slow"

    def quick(n: int, ctx: ToolContext):
        meeting.wait(20)
        ctx.progress(f"at {n}")
        return n

    model = ScriptedModel([Call("slow"), *(Call("quick", {"n": n}) for n in range(40))], "ok")
    async with served(Agent(model, tools=[slow, quick])) as caller:
        stream = caller.start()
        await stream.until(kinds.TOOL_EXECUTION_END, 40)
        first_may_end.set()
        events = await caller.finish(stream, prompts=model.requests)
    assert events.tool_ends[-1].result_summary == "slow"
    assert len(events.of(kinds.TOOL_EXECUTION_UPDATE)) == 40
    results = model.requests[1].messages[2:]
    assert [result.content for result in results] == ["slow", *map(str, range(40))]


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, OSError])
@pytest.mark.parametrize("sync", [True, False])
async def test_nothing_that_a_tool_raises_stops_the_turn(error, sync):
    def in_thread():
        raise error("inner detail")

    async def on_loop():
        in_thread()

    events, result = await run_once(in_thread if sync else on_loop)
    assert events.tool_ends[0].error_summary == error.__name__
    assert (result.is_error, result.content) == (True, f"{error.__name__}: inner detail")


async def test_a_tool_that_ignores_its_timeout_holds_nothing_up_and_is_not_heard_again():
    let_go, finished = asyncio.Event(), asyncio.Event()

    @tool(timeout=0.02)
    async def stubborn(ctx: ToolContext):
        while not let_go.is_set():
            try:
                await let_go.wait()
            except asyncio.CancelledError:
                await ctx.progress("late")
        await ctx.card("late", {})
        finished.set()
        return "late"

    model = ScriptedModel(Call("stubborn"), "Moving on.", "Again.")
    async with served(Agent(model, tools=[stubborn])) as caller:
        events = await caller.chat(session_id="s")
        let_go.set()
        await finished.wait()
        await caller.chat(session_id="s")
        await caller.replay("s", secrets=["late"])
    assert events.text == "Moving on."
    assert "outcome is unknown" in model.requests[2].messages[2].content


async def test_a_sync_tool_that_hangs_times_out_by_the_servers_limit():
    let_go = threading.Event()

    def hangs():
        let_go.wait(20)

    events, _ = await run_once(hangs, limits=Limits(tool_timeout=0.02))
    let_go.set()
    assert events.tool_ends[0].error_summary.startswith("The tool timed out after 0.02 s")


async def test_a_tool_starts_only_once_its_start_is_stored():
    async def look(ctx: ToolContext):
        turn = await caller.turn(session_id=ctx.session_id, turn_id=ctx.turn_id)
        return v1.ToolPhase.Name(turn.tool_calls[0].phase)

    async with served(Agent(ScriptedModel(Call("look"), "ok"), tools=[look])) as caller:
        events = await caller.chat()
    assert events.tool_ends[0].result_summary == "TOOL_PHASE_RUNNING"


async def test_an_oversized_card_fails_its_tool():
    async def draw(ctx: ToolContext):
        await ctx.card("map", "é" * 600_000)

    events, _ = await run_once(draw)
    assert not events.of(kinds.CARD)
    assert events.tool_ends[0].error_summary == "A card was larger than the limit of 1048576 bytes."


async def test_a_large_result_is_cut_for_the_model_and_marked():
    def dump():
        return [{"row": n} for n in range(50_000)]

    events, result = await run_once(dump)
    assert len(result.content) == 100_000
    assert "truncated" in result.content[-100:]
    assert len(events.tool_ends[0].result_summary) == 500


async def test_no_task_outlives_a_turn_whose_producers_fail_or_are_cancelled():
    async def fails():
        raise ToolError("no")

    async def waits():
        await asyncio.Event().wait()

    model = ScriptedModel(respond=lambda request: [Call("fails"), Call("waits"), Call("waits")])
    async with served(Agent(model, tools=[fails, waits])) as caller:

        async def cancelled_turn():
            stream = caller.start()
            await caller.cancel(**(await stream.until(kinds.TOOL_EXECUTION_END)).ids)
            await stream.finish()

        before = len(asyncio.all_tasks())
        for _ in range(10):
            await cancelled_turn()
        await eventually(lambda: len(asyncio.all_tasks()) <= before + 1)
