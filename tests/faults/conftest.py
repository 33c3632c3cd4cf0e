import pytest

from tests.helpers import articles


@pytest.fixture
def key(service):
    service.put_articles(articles(30))
    return service.keys.create("serve")
