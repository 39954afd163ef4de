from pathlib import Path

import pytest

from tests.support.process import ServerProcess


@pytest.fixture
def process(tmp_path, request):
    """A server of the agent in busy_app.py. Parametrize it indirectly to add flags."""
    app = Path(__file__).with_name("busy_app.py")
    with ServerProcess(tmp_path, app, *getattr(request, "param", ())) as process:
        yield process
