import json

import pytest
from pydantic import BaseModel

from tests.support.turns import refused, served
from turnwire import Agent, v1
from turnwire.agents.loop.rounds import OUTPUT_RETRIES
from turnwire.testing import Call, ScriptedModel, Stop

SCHEMA = json.dumps(
    {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
)


class Verdict(BaseModel):
    guilty: bool
    note: str = ""


async def test_an_agents_type_gives_validated_output_and_a_request_can_replace_it():
    model = ScriptedModel('```json\n{"guilty": "true"}\n```', 'See [1]. {"n": 1} ')
    async with served(Agent(model, output_type=Verdict)) as caller:
        typed, asked = await caller.chat(), await caller.chat(output_schema_json=SCHEMA)
    assert typed.outcome.output_json == '{"guilty":true,"note":""}'
    assert asked.outcome.output_json == '{"n": 1}'
    assert [list(request.output_schema["properties"]) for request in model.requests] == [
        ["guilty", "note"],
        ["n"],
    ]


async def test_a_wrong_answer_is_discarded_and_the_model_is_told_why():
    model = ScriptedModel("Sure!", '{"n": "one"}', '{"n": 1}')
    async with served(Agent(model)) as caller:
        events = await caller.chat(output_schema_json=SCHEMA)
        turn = await caller.turn(**events.ids)
    assert turn.text == turn.outcome.output_json == '{"n": 1}'
    assert 'n: "one" is not of type "integer"' in model.requests[2].messages[-1].text


async def test_the_retries_are_bounded():
    model = ScriptedModel(respond=lambda request: "{}")
    async with served(Agent(model, output_type=Verdict)) as caller:
        outcome = (await caller.chat()).outcome
    assert outcome.error.reason == v1.TURN_ERROR_REASON_INVALID_OUTPUT
    assert "guilty: Field required" in outcome.error.message
    assert (outcome.output_json, len(model.requests)) == ("", 1 + OUTPUT_RETRIES)


async def test_a_schema_may_be_recursive():
    node = {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#/$defs/a~1b"}}]}
    schema = json.dumps({"$ref": "#/$defs/a~1b", "$defs": {"a/b": node}})
    async with served(Agent(ScriptedModel('[["x"]]', "[1, [2]]"))) as caller:
        assert (await caller.chat(output_schema_json=schema)).outcome.output_json == "[1, [2]]"


async def test_a_truncated_answer_is_no_output():
    async with served(Agent(ScriptedModel(['{"n": 1}', Stop("length")]))) as caller:
        events = await caller.chat(output_schema_json=SCHEMA)
    assert (events.reason, events.outcome.output_json) == ("TRUNCATED", "")


@pytest.mark.parametrize("answer", ['"correct-horse-9"', r'"correct\u002dhorse-9"', "884213907716"])
async def test_a_credential_in_the_output_is_redacted_and_the_json_stays_valid(answer):
    def login():
        return {"password": "correct-horse-9", "api_key": "884213907716"}

    model = ScriptedModel(Call("login"), f'{{"n": 1, "value": {answer}}}')
    async with served(Agent(model, tools=[login])) as caller:
        events = await caller.chat(output_schema_json=SCHEMA)
    assert json.loads(events.outcome.output_json) == {"n": 1, "value": "[REDACTED]"}


@pytest.mark.parametrize(
    "schema",
    [
        "{",
        "[]",
        '{"type": "integr"}',
        '{"$ref": "#/$defs/missing"}',
        '{"$ref": "file:///schema.json"}',
        '{"pattern": "("}',
        '{"allOf": [{"$ref": "#"}]}',
        json.dumps(
            {
                "$ref": "#/$defs/0",
                "$defs": {n: {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)}
                | {60: {}},
            }
        ),
        '{"not":' * 5000 + "{}" + "}" * 5000,
    ],
)
async def test_a_schema_that_cannot_be_used_is_refused(schema):
    async with served(Agent(ScriptedModel())) as caller:
        refusal = await refused(caller.chat(output_schema_json=schema))
    assert (refusal.code, refusal.metadata) == ("INVALID_ARGUMENT", {"field": "output_schema_json"})
