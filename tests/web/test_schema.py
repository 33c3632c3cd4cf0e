"""Schemathesis sends what the OpenAPI document allows, and what it forbids, to every call of a real server."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.helpers import Server, sqlite_only
from tests.web.widget.signing import SECRET, token

EXAMPLES = 8  # for each call, of each kind
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]


def state(service):
    """Real values for the fields and paths that name something, since made-up ones never get past a 401 or a 404."""
    service.put_articles([{"id": "a", "url": "http://127.0.0.1/a", "attributes": {"category": "news"}}, {"id": "b"}])
    service.campaigns.put("a", revenue=2, max_bid=1)
    impression = service.recommend("u", candidates=["a"]).items[0].impression_id
    return {
        "token": token("u", 3600),
        "impression_id": impression,
        "impression_ids": [impression],
        "id": "a",
        "until": (datetime.now(UTC) + timedelta(days=1)).isoformat(),
        "/v1/rules/blocks/{id}": {"id": "b"},
        "/v1/rules/category-caps/{category}": {"category": "news"},
        "/v1/reads": {"reads": [{"user_id": "w", "article_id": "a"}]},
        "/v1/reader/reads": {"reads": [{"article_id": "a"}], "user_id": "u"},
        "/v1/reader/outcomes": {"name": "read_seconds", "value": 42},
        "/v1/rewards": {"impression_id": service.recommend("v").items[0].impression_id, "value": 0.5},
        "/v1/campaigns/{id}": {"revenue": 2, "max_bid": 1},
        "/v1/bids/{id}/outcome": {"id": service.campaigns.bid("a").bid_id},
    }


@sqlite_only
@pytest.mark.slow
def test_no_call_fails_or_answers_outside_the_schema(url, open_service):
    service = open_service(clock=None)
    key, statuses = service.keys.create("admin"), defaultdict(set)
    with Server(url, key, "--no-jobs", token_secret=SECRET) as server:
        schema = schemathesis.openapi.from_url(f"http://127.0.0.1:{server.port}/openapi.json")
        order = {"get": 0, "delete": 2}  # A change can take away what another call needs, such as an article's URL.
        operations = sorted((one.ok() for one in schema.get_all_operations()), key=lambda one: order.get(one.method, 1))
        real = state(service)

        def send(case, use_real):
            if use_real:
                for part in (case.path_parameters, case.body):
                    if isinstance(part, dict):
                        part.update(
                            {name: one for name, one in (real | real.get(case.path, {})).items() if name in part}
                        )
            response = case.call(headers={"Authorization": f"Bearer {key}"}, allow_redirects=False, timeout=60)
            case.validate_response(response, checks=CHECKS)
            statuses[case.operation.label].add(response.status_code)

        for operation in operations:
            for mode in GenerationMode if operation.body else [GenerationMode.POSITIVE]:  # any text fits a path

                @settings(max_examples=EXAMPLES, phases=[Phase.generate], database=None)
                @given(operation.as_strategy(generation_mode=mode), st.sampled_from([True, False]))
                def fuzz(case, use_real):
                    send(case, use_real)

                fuzz()

    assert [one.label for one in operations if not any(status < 400 for status in statuses[one.label])] == []
