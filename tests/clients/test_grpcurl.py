"""The real grpcurl, with no proto files."""

import json

import pytest

from tests.clients.harness import message_for
from tests.clients.toolchains import need, run


@pytest.fixture
def grpcurl(scripted_server):
    need("grpcurl", "grpcurl")
    return lambda *command, flags=(): run(
        "grpcurl", "-plaintext", *flags, scripted_server, *command
    )


def chat(grpcurl, message):
    flags = ("-d", json.dumps({"message": message}))
    output = grpcurl("turnwire.v1.ChatService/Chat", flags=flags)
    frames = json.loads("[" + output.replace("}\n{", "},{") + "]")
    return [event for frame in frames for event in frame.get("events", ())]


def execution_end(events):
    [end] = [event for event in events if event["kind"] == "STREAM_KIND_TOOL_EXECUTION_END"]
    return end


def test_list(grpcurl):
    assert {"turnwire.v1.ChatService", "grpc.health.v1.Health"} <= set(grpcurl("list").split())


def test_describe(grpcurl):
    assert "rpc Chat ( .turnwire.v1.ChatRequest )" in grpcurl("describe", "turnwire.v1.ChatService")
    assert "optional string result_summary" in grpcurl("describe", "turnwire.v1.StreamEvent")


def test_health(grpcurl):
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_a_successful_tool_has_the_summary_key(grpcurl):
    events = chat(grpcurl, "hi")
    assert execution_end(events)["resultSummary"] == "shipped"
    assert events[-1]["outcome"]["reason"] == "TURN_END_REASON_COMPLETED"


def test_a_failed_tool_has_no_summary_key(grpcurl):
    end = execution_end(chat(grpcurl, message_for("failing_tool")))
    assert end["phase"] == "TOOL_PHASE_ERROR"
    assert [key for key in end if "summary" in key.lower()] == ["errorSummary"]
