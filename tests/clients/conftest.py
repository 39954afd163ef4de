import pytest

from tests.clients.harness import raw_stub, serving
from tests.clients.toolchains import LANGUAGES, prepare


# A first build of gRPC for Go takes a minute or two.
@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.timeout(600)) for name in LANGUAGES])
def language(request):
    prepare(request.param)
    return request.param


@pytest.fixture(scope="session")
def scripted_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clients"), "--shutdown-grace", "0") as process:
        yield process.address


@pytest.fixture
async def stub(scripted_server):
    async with raw_stub(scripted_server) as stub:
        yield stub
