"""The README and the docs cannot rot: their blocks run, and their links lead somewhere."""

import ast
import json
import re
import shlex

import pytest
import typer

from tests.clients.harness import serving
from tests.clients.toolchains import ROOT, run
from tests.docs.pages import PAGES, Block, anchors, blocks, relative_links
from tests.docs.runner import PageRunner
from tests.support.providers import KEY, AnthropicProvider, ChatProvider, ResponsesProvider
from turnwire.cli import app
from turnwire.models.presets import PRESETS

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
COMMANDS = typer.main.get_command(app).commands
TARGETS = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)


def answer(_body):
    return "It has shipped."


class OpenAIProvider(ChatProvider):
    """Both of OpenAI's formats, which share the variable for their URL."""

    async def _handle(self, request):
        if request.path == ResponsesProvider.path:
            return await ResponsesProvider(respond=answer)._handle(request)
        return await super()._handle(request)


@pytest.fixture(scope="session")
def first_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("docs")) as process:
        yield process.address


@pytest.fixture
async def runner(tmp_path, first_server):
    async with OpenAIProvider(respond=answer) as openai, AnthropicProvider(respond=answer) as other:
        environment = {}
        for preset in PRESETS.values():
            mock = other if preset.adapter == "AnthropicModel" else openai
            environment |= {preset.key_variable: KEY, preset.url_variable: mock.url}
        async with PageRunner(tmp_path, first_server, environment) as runner:
            yield runner


@each_page
@pytest.mark.timeout(600)
async def test_blocks_run(page, runner):
    skipped = []
    for block in blocks(page):
        try:
            await runner.run(block)
        except pytest.skip.Exception as skip:
            skipped.append(skip.msg)
    if skipped:
        pytest.skip(f"part of {page.name}: {'; '.join(dict.fromkeys(skipped))}")


def check_sense(block):
    assert re.fullmatch(r"|norun|serve|title=.+", block.mode), f"{block.place}: {block.mode}?"
    assert block.language not in ("bash", "shell", "py", "typescript"), f"{block.place} never runs"
    if block.language == "json" and not block.mode:
        json.loads(block.text)
    elif block.language == "python":
        compile(block.text, block.place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    elif block.language == "sh":
        run("bash", "-n", input=block.text)
        text = re.sub(r"(^|\s)#.*", "", block.text.replace("\\\n", ""))
        for target in re.findall(r"(?:^|&& )make ([a-z-]+)", text, re.MULTILINE):
            assert target in TARGETS, f"{block.place}: make {target}"
        for name, rest in re.findall(r"(?:^|bin/|[|&] )turnwire (\w[\w-]*)([^|&\n]*)", text, re.M):
            assert name in COMMANDS, f"{block.place}: turnwire {name}"
            known = {"--help", *(flag for p in COMMANDS[name].params for flag in p.opts)}
            used = {word.split("=")[0] for word in shlex.split(rest) if word.startswith("--")}
            assert used <= known, f"{block.place}: turnwire {name} {used - known}"


@each_page
def test_blocks_make_sense(page):
    for block in blocks(page):
        check_sense(block)


@each_page
def test_links_resolve(page):
    for link in relative_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("text", ["make nothing", "turnwire nothing", "turnwire chat --nothing"])
def test_a_stale_command_is_noticed(text):
    with pytest.raises(AssertionError, match="nothing"):
        check_sense(Block("here", "sh", "norun", text))


@pytest.mark.parametrize(
    ("language", "mode", "text"),
    [("sh", "", "false\ntrue"), ("sh", "serve", "true"), ("python", "", "await print()")],
)
async def test_a_failing_block_is_noticed(runner, language, mode, text):
    with pytest.raises(AssertionError, match="here"):
        await runner.run(Block("here", language, mode, text))
