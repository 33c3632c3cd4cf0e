import pytest

from tests.files.feeds.samples import publishing


@pytest.fixture
def publisher(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with publishing() as server:
        yield server
