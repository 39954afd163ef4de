"""Who a caller is, and that two callers never meet."""

import time

import pytest

from tests.auth.support import AUDIENCE, CHECKS, ISSUER, KEYS, SECRET, guarded, obedient, token
from tests.support.process import ServerProcess
from tests.support.providers import ChatProvider
from tests.support.turns import refused
from turnwire import Auth, ToolContext, tool, v1
from turnwire.client import Client
from turnwire.events import kinds
from turnwire.testing import Call, check_guarantees

APP = '''
from turnwire import Agent, ToolContext

def find_order(ctx: ToolContext):
    """Look up the caller's order."""
    return {"customer": ctx.caller.claims["sub"], "status": "shipped"}

agent = Agent(model="openai-chat:mock-model", tools=[find_order])
'''


async def test_with_a_jwt_the_summary_arrives_equal_to_history(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    flags = ["app.py", "--jwt-issuer", ISSUER, "--jwt-audience", AUDIENCE]
    async with ChatProvider(Call("find_order"), "It has shipped.") as provider:
        env = provider.env | {"TURNWIRE_JWT_SECRET": SECRET}
        with ServerProcess(tmp_path, *flags, env=env) as server:
            async with Client(server.address, token=token()) as client:
                async with client.chat("Where is my order?") as turn:
                    events = [event async for event in turn]
                history = await client.get_turn(events[0].session_id, events[0].turn_id)

    check_guarantees(events, history=[history], secrets=[SECRET])
    [live] = [event.result_summary for event in events if event.HasField("result_summary")]
    assert live == history.tool_calls[0].result_summary
    assert live.replace(" ", "") == '{"customer":"ann","status":"shipped"}'


async def test_tools_and_instructions_see_the_caller_and_context_cannot_forge_it():
    agent = obedient(instructions=lambda turn: f"Plan: {turn.caller.claims['plan']}")
    forged = {"caller": "bob", "owner": "bob", "sub": "bob", "plan": "gold"}
    async with guarded(agent) as bearing:
        events = await bearing(token(plan="free")).chat("who", context=forged)

    assert events.tool_ends[0].result_summary == f"{ISSUER}#ann"
    assert agent.model.requests[0].instructions == "Plan: free"


async def test_an_old_and_a_new_credential_reach_the_same_sessions():
    new_secret = SECRET[::-1]
    auth = Auth(api_keys={"shop": list(KEYS.values())}, jwt_secret=[new_secret, SECRET], **CHECKS)
    async with guarded(obedient(), auth) as bearing:
        for old, new in (KEYS.values(), (token(), token(new_secret))):
            events = await bearing(old).chat(session_id="s")

            assert await bearing(new).replay("s") == events


async def test_two_callers_use_the_same_ids_and_never_meet():
    agent = obedient()
    async with guarded(agent) as bearing:
        alice, bob = map(bearing, KEYS.values())
        busy = alice.start("wait", session_id="s", request_id="r", labels={"of": "alice"})
        await busy.until(kinds.USER_MESSAGE)

        events = await bob.chat("bob's", session_id="s", request_id="r")
        assert [message.text for message in agent.model.requests[-1].messages] == ["bob's"]
        assert events[0].seq == 1
        assert not (await bob.sessions(labels={"of": "alice"})).sessions

        await alice.cancel(session_id="s")
        await alice.finish(busy)
        for caller in (alice, bob):
            await caller.fork(session_id="s", new_session_id="copy")
        assert (await bob.replay("copy")).text == "Hello."
        await bob.delete("s")
        assert await alice.replay("s") == busy.events
        assert await alice.chat("wait", session_id="s", request_id="r", labels={"of": "alice"})


async def test_another_callers_page_token_shows_nothing_of_theirs():
    async with guarded(obedient()) as bearing:
        alice, bob = map(bearing, KEYS.values())
        for name in "abb":
            await alice.chat(session_id=name)
        sessions, turns = await alice.sessions(page_size=1), await alice.turns("b", page_size=1)

        for call in (
            bob.sessions(page_token=sessions.next_page_token),
            bob.turns("b", page_token=turns.next_page_token),
        ):
            assert (await refused(call)).code in ("INVALID_ARGUMENT", "NOT_FOUND")


async def test_only_its_caller_can_answer_an_approval():
    paid = []

    @tool(approval=True)
    async def pay(ctx: ToolContext):
        """Pay."""
        paid.append(ctx.caller.owner)

    async with guarded(obedient(pay)) as bearing:
        alice, bob = map(bearing, KEYS.values())
        asked = await alice.chat("pay", session_id="s")
        await bob.chat(session_id="s")

        assert (await refused(bob.answer(asked, {"approved": True}))).reason == "NOTHING_PENDING"
        await alice.answer(asked, {"approved": True})
    assert paid == ["alice"]


@pytest.mark.parametrize("rpc", ["Watch", "Chat"])
async def test_a_stream_ends_when_its_token_expires_and_its_turn_goes_on(rpc):
    async with guarded(obedient()) as bearing:
        lasting, request = bearing(token()), {"session_id": "s", "request_id": "r"}
        turn = lasting.start("wait", **request)
        await turn.until(kinds.USER_MESSAGE)
        expiry = time.time() + 0.7
        brief = bearing(token(exp=expiry))
        stream = (
            brief.follow(session_id="s", follow=True)
            if rpc == "Watch"
            else brief.start("wait", **request)
        )

        assert (await refused(stream.to_end())).reason == "TOKEN_EXPIRED"
        assert time.time() > expiry - 0.01
        assert (await lasting.turns("s")).turns[0].state == v1.TURN_STATE_RUNNING
        await lasting.cancel(session_id="s")
        await lasting.finish(turn)


async def test_a_token_with_hundreds_of_groups_is_accepted_every_time():
    async with guarded(obedient()) as bearing:
        caller = bearing(token(groups=["x" * 36] * 290))
        assert [len((await caller.sessions()).sessions) for _ in range(20)] == [0] * 20
