import pytest

from recommender.store.archive import moving, parquet
from recommender.store.engine import steps
from tests.store import history


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a small log has several files a day, several groups a file, and several steps a scan."""
    for module, name, value in (
        (moving, "FILE_IMPRESSIONS", 500),
        (parquet, "GROUP", 250),
        (steps, "READ", 700),
        (steps, "WRITTEN", 300),
    ):
        monkeypatch.setattr(module, name, value)


@pytest.fixture
def site(open_service, clock):
    service = open_service(archive_url="archive", uniform_share=0.3)
    history.build(service, clock)
    return service
