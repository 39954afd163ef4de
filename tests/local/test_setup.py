"""What holds without the model, and without the `local` extra."""

import sys

import pytest

from turnwire import SetupError
from turnwire.models.base import ModelRequest, UnsupportedError
from turnwire.models.local import LocalModel
from turnwire.models.messages import Attachment, UserMessage


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)

    with pytest.raises(SetupError, match=r"pip install 'turnwire\[local\]'"):
        await LocalModel().start()


async def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=f"no model file {tmp_path}/none.gguf"):
        await LocalModel(tmp_path / "none.gguf").start()


def test_its_name_leaves_the_folder_out():
    assert LocalModel("/srv/private/qwen.gguf").name == "local:qwen.gguf"


def test_what_it_cannot_do_is_refused_by_name():
    picture = UserMessage("Look", (Attachment("image/png", data=b"x"),))
    thoughtful = ModelRequest(messages=[UserMessage("Hi")], thinking="high")

    for request, field in [
        (ModelRequest(messages=[picture]), "attachments"),
        (thoughtful, "thinking"),
    ]:
        with pytest.raises(UnsupportedError) as refusal:
            LocalModel().check(request)
        assert refusal.value.field == field
    LocalModel("reasoner.gguf").check(thoughtful)
