import pytest


@pytest.fixture(scope="session")
def model_file():
    """Fetches the model if need be, so that no test's own wait has to cover a download."""
    from turnwire.models.local.download import demo_model_file

    return demo_model_file()
