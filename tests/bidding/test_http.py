from concurrent.futures import ThreadPoolExecutor

import pytest

from recommender.web.app import create_app
from tests.helpers import Server, sqlite_only
from tests.web.dashboard.visitor import admin

CAMPAIGN = "/v1/campaigns/c"
GOOD = '"revenue": 10, "max_bid": 10'


@pytest.fixture
def client(service):
    client = create_app(service).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {service.keys.create('admin')}"
    return client


@sqlite_only
def test_the_examples_of_the_openapi_document_work(client):
    document = client.get("/openapi.json").json
    example = {name: schema.get("examples", [None])[0] for name, schema in document["components"]["schemas"].items()}
    assert client.put("/v1/campaigns/a%2Fb", json=example["CampaignOptions"]).json["id"] == "a/b"
    for body in (None, {}, example["BidRequest"]):
        bid = client.post("/v1/campaigns/a%2Fb/bids", json=body).json
        assert client.post(f"/v1/bids/{bid['bid_id']}/outcome", json=example["Outcome"]).status_code == 204
    assert client.get("/v1/campaigns/a%2Fb").json["clicks"] == 3
    assert document["paths"]["/v1/campaigns/{id}/bids"]["post"]["requestBody"]["required"] is False


def test_bad_input_gets_a_4xx_that_names_the_field(client, sql):
    client.put(CAMPAIGN, data=f"{{{GOOD}}}")
    bids, outcome = f"{CAMPAIGN}/bids", f"/v1/bids/{client.post(f'{CAMPAIGN}/bids').json['bid_id']}/outcome"
    for method, path, body, status, field in [
        ("PUT", CAMPAIGN, '"revenue": 10', 400, "max_bid"),
        ("PUT", CAMPAIGN, f'{GOOD}, "min_bid": 11', 400, "max_bid"),
        ("PUT", CAMPAIGN, f'{GOOD}, "min_bid": 2, "daily_budget": 1', 400, "daily_budget"),
        ("PUT", CAMPAIGN, f'{GOOD}, "curves": [[0, -1]]', 400, "curves[0][1]"),
        ("PUT", CAMPAIGN, f'{GOOD}, "policy": "greedy"', 400, "policy"),
        ("PUT", CAMPAIGN, '"revenue": 1e999, "max_bid": 1', 400, "revenue"),
        ("PUT", "/v1/campaigns/%00", GOOD, 400, "id"),
        ("POST", bids, '"location": "\\u0000"', 400, "location"),
        ("POST", bids, '"place": "leeds"', 400, "place"),
        ("POST", outcome, "", 400, "clicked"),
        ("POST", outcome, '"clicked": true, "revenue": -1', 400, "revenue"),
        ("POST", outcome, '"clicked": true, "revenue": NaN', 400, None),
        ("GET", "/v1/campaigns/other", "", 404, None),
        ("POST", "/v1/campaigns/other/bids", "", 404, None),
        ("POST", "/v1/bids/made-up/outcome", '"clicked": true', 404, None),
    ]:
        response = client.open(path, method=method, data=f"{{{body}}}")
        assert (response.status_code, response.json.get("field")) == (status, field), body
    assert sql("SELECT count(*), count(outcome_at) FROM bid_log") == [(1, 0)]


@sqlite_only
def test_a_contradicting_outcome_gets_409(client):
    client.put(CAMPAIGN, data=f"{{{GOOD}}}")
    path = f"/v1/bids/{client.post(f'{CAMPAIGN}/bids').json['bid_id']}/outcome"
    assert [client.post(path, json={"clicked": one}).status_code for one in (True, True, False)] == [204, 204, 409]


@sqlite_only
def test_the_dashboard_shows_the_true_cost_and_marks_a_spent_budget(service):
    campaigns, visitor = service.campaigns, admin(service)
    options = {"curves": [(0, 0)], "revenue": 10, "min_bid": 2, "max_bid": 10}
    campaigns.put("c", options, daily_budget=5)
    for mark in (False, True):
        campaigns.outcome(campaigns.bid("c").bid_id, True)
        assert ("Budget spent" in visitor.read("/dashboard/bidding")) == mark
    campaigns.put("c", options, daily_budget=3)
    page = visitor.read("/dashboard/bidding")
    assert "Over budget" in page
    assert "Spent today 4.00 of 3.00" in page


@pytest.mark.slow
def test_two_workers_keep_to_the_budget_and_learn(url, service, sql):
    service.campaigns.put("c", revenue=10, max_bid=10, daily_budget=400, policy="excitation")
    options = ("--workers", "2", "--no-jobs")

    def buy(_):
        won = []
        while (answer := server.call("POST", f"{CAMPAIGN}/bids"))[0] == 200:
            clicked = int(answer[1]["bid_id"], 16) % 2 == 0
            for _ in range(2):
                assert server.call("POST", f"/v1/bids/{answer[1]['bid_id']}/outcome", {"clicked": clicked})[0] == 204
            if clicked:
                won.append(answer[1]["bid"])
                last_won = answer[1]["bid_id"]
        assert (answer[0], answer[1]["field"]) == (409, "daily_budget")
        if won:
            assert server.call("POST", f"/v1/bids/{last_won}/outcome", {"clicked": False})[0] == 409
        return sum(won)

    with Server(url, service.keys.create("serve"), *options) as server, ThreadPoolExecutor(12) as pool:
        spent = sum(pool.map(buy, range(12)))
        assert server.call("PUT", CAMPAIGN, {"revenue": 1, "max_bid": 1})[0] == 403
        assert service.campaigns.learn().outcomes == sql.count("bid_log")
        assert server.call("GET", CAMPAIGN)[1]["spend"] == pytest.approx(spent)
        metrics = server.call("GET", "/metrics")[1]
        server.key = "wrong"
        assert server.call("POST", f"{CAMPAIGN}/bids")[0] == 401
    assert 380 < max(row[0] for row in sql("SELECT sum(cost) FROM bid_log GROUP BY budget_day")) <= 400
    assert 'route="/v1/bids/{id}/outcome",status="204"' in metrics
    assert CAMPAIGN not in metrics
