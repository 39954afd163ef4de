"""Installs turnwire as its users do, with no extra, and runs it from outside the checkout."""

import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.cli.running import environment, events_in
from tests.support.process import LISTENING
from turnwire import v1

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
APP = '''
import turnwire
from turnwire.testing import Call, ScriptedModel

@turnwire.tool
def where() -> str:
    """Say where turnwire is installed."""
    return turnwire.__file__

agent = turnwire.Agent(model=ScriptedModel(Call("where"), "Found it."), tools=[where])
'''


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that this checks both."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    [built] = folder.glob("*.whl")
    return built


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    sources = subprocess.check_output(listing, cwd=ROOT / "server", text=True).split()
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}

    assert "turnwire/py.typed" in names
    assert names == set(sources)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_a_turn(tmp_path, request, source):
    requirement = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    venv.create(tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", requirement], check=True)
    (tmp_path / "app.py").write_text(APP)

    turnwire = programs / "turnwire"
    outside = {"cwd": tmp_path, "env": environment(PYTHONPATH=""), "text": True}
    serve = [turnwire, "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen([*serve, "app.py"], stderr=subprocess.PIPE, **outside) as server:
        try:
            ready = next(line for line in server.stderr if "is listening on" in line)
            chat = [turnwire, "chat", "Hi", "--json", "--address", LISTENING.search(ready)[1]]
            events = events_in(subprocess.check_output(chat, **outside))
        finally:
            server.terminate()

    assert server.returncode == 0
    assert events[-1].outcome.reason == v1.TURN_END_REASON_COMPLETED
    [place] = [event.result_summary for event in events if event.HasField("result_summary")]
    assert Path(place).is_relative_to(tmp_path / "venv")

    subprocess.run([programs / "python", "-c", "from turnwire import *"], check=True, **outside)
    without_extra = subprocess.run([*serve, "--model", "local"], capture_output=True, **outside)
    assert without_extra.returncode == 1
    assert "turnwire[local]" in without_extra.stderr
