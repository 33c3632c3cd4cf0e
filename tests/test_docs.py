"""The docs' examples run, and nothing that users can reach is missing from them."""

import re

import click

from recommender.bandit.policies import POLICIES
from recommender.cli import recommender
from recommender.settings import Settings
from recommender.web.app import create_app
from tests.helpers import ROOT, articles, sqlite_only, traffic


def page(name):
    return (ROOT / name).read_text()


MANUAL = "".join(one.read_text() for one in sorted(ROOT.glob("docs/*.md")))


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_ten_queries_give_the_right_answers(open_service, clock, sql):
    service = open_service(uniform_share=0.5, recent_clicks=0)
    service.put_articles(articles(4))
    users = ({"gender": "female", "age": 30, "plan": "gold"}, {"gender": "male", "age": 50})
    for _ in range(2):
        traffic(service, clock, lambda user, item: item.article_id == "a1" and "plan" in user, 600, users, count=2)
        service.run_job("refresh")
    service.click([one.items[0].impression_id for one in service.recommend_many([{"user_id": "bot"}] * 100)])
    service.put_articles([{"id": "unshown"}])

    days, lift, top, segments, positions, calibration, plans, bots, unshown, jobs = map(
        sql, blocks("docs/sql.md", "sql")
    )
    assert days[0].impressions == 2500
    assert lift[0].lift > 1
    assert top[0].article_id == "a1"
    assert segments[0][:3] == ("female", "21-30", "sports")
    assert [row.position for row in positions] == [1, 2]
    assert calibration[-1].actual_percent == 100
    assert plans[0].plan == "gold"
    assert [row.user_id for row in bots] == ["bot"]
    assert unshown == [("unshown",)]
    assert [row[:3] for row in jobs] == [("refresh", "succeeded", 2)]


def test_every_column_of_the_views_is_documented(service, sql):
    for view in ("impression_log", "daily_ctr", "articles", "model_versions", "job_runs", "editorial_log"):
        with sql.engine.connect() as connection:
            columns = connection.exec_driver_sql(f"SELECT * FROM {view}").keys()
        assert [name for name in columns if f"`{name}`" not in page("docs/sql.md")] == []


def test_every_link_leads_to_a_page_and_a_heading():
    for one in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", one.read_text()):
            path = one.parent / target if target else one
            assert path.exists(), f"{one.name}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings], one.name


def test_the_readmes_python_runs(capsys):
    [code] = blocks("README.md", "python")
    exec(code)
    assert "'a1': 0.0" in capsys.readouterr().out


def test_every_setting_is_documented_with_its_default():
    for name, field in Settings.model_fields.items():
        assert f"| `{name}` | `{field.default}` |" in page("docs/settings.md")


def test_every_policy_and_option_is_documented():
    for name, policy in POLICIES.items():
        assert [one for one in (name, *policy.__struct_fields__) if f"`{one}`" not in page("docs/policies.md")] == []


def test_every_command_and_option_is_documented():
    def names(command, path):
        if isinstance(command, click.Group):
            return [name for word, one in command.commands.items() for name in names(one, f"{path} {word}")]
        return [path, *(option.opts[0] for option in command.params if isinstance(option, click.Option))]

    assert [name for name in names(recommender, "recommender") if f"`{name}" not in page("docs/commands.md")] == []


@sqlite_only
def test_every_call_is_documented(service):
    for path, methods in create_app(service).test_client().get("/openapi.json").json["paths"].items():
        assert [method for method in methods if f"`{method.upper()} {path}`" not in MANUAL] == []
