"""Each example runs a turn from a project outside the checkout."""

import os
import sys

from tests.clients.toolchains import ROOT, build, go_project, run, typescript_project

EXAMPLES = ROOT / "examples/clients"


def test_example(language, scripted_server, tmp_path):
    if language == "go":
        command = build(go_project(tmp_path / "app"), (EXAMPLES / "go/main.go").read_text())
    elif language == "typescript":
        source = (EXAMPLES / "typescript/chat.ts").read_text()
        command = build(typescript_project(tmp_path / "app"), source)
    else:
        command = [sys.executable, EXAMPLES / "python/chat.py"]
    environment = os.environ | {"TURNWIRE_ADDRESS": scripted_server}
    output = run(*command, "Where is order 7", cwd=tmp_path, env=environment)
    assert output == "Let me look.[find_order: shipped]\nIt has shipped.\n"
