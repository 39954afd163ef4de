import sqlite3
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


@pytest.fixture(params=["memory", "sync", "async"])
async def saver(request):
    if request.param == "async":
        async with AsyncSqliteSaver.from_conn_string(":memory:") as opened:
            yield opened
    elif request.param == "sync":
        with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
            yield SqliteSaver(connection)
    else:
        yield InMemorySaver()


@pytest.fixture(params=["history", "thread"])
def saver_or_none(request):
    return InMemorySaver() if request.param == "thread" else None
