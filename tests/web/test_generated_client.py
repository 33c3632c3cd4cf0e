"""A client that openapi-python-client makes from the OpenAPI document can make every call of a real server."""

import importlib
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.helpers import Server, sqlite_only
from tests.web.widget.signing import SECRET, token


@sqlite_only
def test_every_call_works_through_a_generated_client(url, open_service, monkeypatch, tmp_path, sql):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.syspath_prepend(tmp_path)
    Path("generator.yaml").write_text("{package_name_override: generated, post_hooks: []}")  # the hooks only format
    with Server(url, open_service().keys.create("admin"), "--no-jobs", token_secret=SECRET) as server:
        address = f"http://127.0.0.1:{server.port}"
        command = f"generate --url {address}/openapi.json --config generator.yaml --meta none --fail-on-warning"
        subprocess.run([sys.executable, "-m", "openapi_python_client", *command.split()], check=True)
        models = importlib.import_module("generated.models")
        client = importlib.import_module("generated").AuthenticatedClient(address, server.key)
        paths = server.call("GET", "/openapi.json")[1]["paths"]
        tags = {one["operationId"]: one["tags"][0] for methods in paths.values() for one in methods.values()}
        called = set()

        def call(name, /, *ids, body=None, fails=False, **fields):
            sent = {"body": getattr(models, body).from_dict(fields)} if body else {}
            function = importlib.import_module(f"generated.api.{tags[name]}.{name}").sync_detailed
            response = function(*ids, client=client, **sent)
            assert (response.status_code >= 400) == fails, response.content
            called.add(name)
            return response.parsed

        name, signed = "é/a", token()
        article = {"id": name, "url": f"{address}/a", "attributes": {"category": "news"}, "metadata": {"a": [1]}}
        assert call("put_articles", body="Articles", articles=[article]).stored == 1
        assert call("get_article", name).attributes["category"] == "news"
        assert call("get_article", "missing", fails=True).status == 404
        assert call("update_article", name, body="ArticleChange", value=2).url == article["url"]
        assert [one.value for one in call("list_articles").articles] == [2]
        assert call("reader_article", body="ReaderAddress", token=signed, url=article["url"]).article_id == name

        requests = [
            {"user_id": f"r{number}", "user": {"age": 34}, "where": {"category": ["news"]}} for number in range(3)
        ]
        answers = call("recommend_many", body="Requests", requests=requests).answers
        clicked, rewarded, mailed = (answer.items[0].impression_id for answer in answers)
        call("click", body="Click", impression_id=clicked)
        call("reward", body="Rewarded", impression_id=rewarded, value=0.5)
        call("go", mailed)
        [item] = call("recommend", body="Request", user_id="late", defer=True).items
        assert (item.article_id, item.title, item.metadata["a"]) == (name, None, [1])
        call("activate", body="Activations", impression_ids=[item.impression_id])
        [item] = call("reader_recommend", body="ReaderRequest", token=signed, defer=True).items
        call("reader_activate", body="ReaderActivations", token=signed, impression_ids=[item.impression_id])
        call("reader_click", body="ReaderClick", token=signed, impression_id=item.impression_id)
        call("record_outcome", body="NamedOutcome", impression_id=clicked, name="subscribed")
        call(
            "reader_outcome", body="ReaderOutcome", token=signed, impression_id=item.impression_id, name="read_seconds"
        )
        assert (sql.count("impression_log"), sql.count("outcome_log")) == (5, 2)
        for page in (
            call("recommend_page", body="PageRequest", user_id="front", modules=[{"placement": "top"}, {}]),
            call("reader_page", body="ReaderPage", token=token("front"), modules=[{"placement": "top"}, {}]),
        ):
            assert [len(module.items) for module in page.modules] == [1, 0]

        assert call("record_reads", body="Reads", reads=[{"user_id": "new/1", "article_id": name}]).recorded == 1
        assert call("reader_read", body="ReaderReads", token=signed, reads=[{"article_id": name}]).recorded == 1
        call("merge_users", "new/1", body="Merge", into="known")
        assert sql("SELECT article_id FROM read_log WHERE user_id = 'known'") == [(name,)]

        curves = [[-2.0, 1.0], [-3.0, 2.0]]
        call("put_campaign", "c", body="CampaignOptions", revenue=2, max_bid=1, curves=curves)
        call("outcome", call("bid", "c").bid_id, body="Outcome", clicked=True)
        assert call("get_campaign", "c").options.curves == curves

        until = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
        assert call("pin", name, body="Pinning", until=until.isoformat()).pins[0].until == until
        call("cap_category", "news", body="CategoryCapping", slots=1)
        call("cap_frequency", body="FrequencyCapping", times=2)
        assert call("get_rules").frequency_cap.times == 2
        for rule in ("unpin", "block", "unblock"):
            call(rule, name)
        call("lift_category_cap", "news")
        call("lift_frequency_cap")
        assert len(call("get_audit").changes) == 8

        call("retire_article", name)
        call("erase_user", "late")
        assert call("health").status == call("readiness").status == "ok"
        assert "recommender_http_requests_total" in call("metrics")
    assert called == set(tags)
