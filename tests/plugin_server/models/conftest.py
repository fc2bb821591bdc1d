import pytest

from tests.plugin_server.models.fake_endpoint import FakeEndpoint


@pytest.fixture
def endpoint():
    """Starts fake endpoints, and closes them after the test."""
    started = []

    def start(*arguments, **options):
        started.append(FakeEndpoint(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()
