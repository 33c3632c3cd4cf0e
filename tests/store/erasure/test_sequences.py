"""Whatever came before an erasure, nothing that only erased people sent can be found, and the rest is as it was."""

import itertools
import os
import re
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from recommender import Conflict, Expired, Recommender
from recommender.bandit.features import delays
from recommender.bandit.features.pool import Pool
from recommender.runtime.validation import convert
from recommender.serving.personalizer import Rank
from tests.helpers import Clock, Sql, articles
from tests.store.erasure.traces import stores, traces

PEOPLE = ("qqann", "qqbob")  # all that one sends holds their name, and all that both send holds BOTH
BOTH, STAYER = "qqboth", "zzstays"
POLICIES = (("thompson", {}), ("ucb1", {"segment": ["email", "region"], "arms": "tags"}), ("linucb", {}))
_folders = itertools.count()


def attributes(mark):
    return {
        "email": f"{mark}@example.com",
        f"{mark}_name": 1,
        "region": [mark, "north"],
        "placement": f"{mark}-page",
        "tags": ["common", f"{mark}-tag"],
        "gender": "f",
    }


class Site:
    """Each public method is one step of a sequence, taken by or for a person."""

    def __init__(self, url, sql):
        self.url, self.sql, self.clock, self.files = url, sql, Clock(), itertools.count()
        self.policies, self.exports, self.rows = itertools.cycle(POLICIES), [], []
        self.erased, self.service = set(), None
        self.change_policy()
        self.service.put_articles(articles(24))
        self.service.editorial.cap_frequency(50)
        self.visit(STAYER)
        self.bring(STAYER)
        self.read(STAYER)

    def visit(self, who, mark=None, **options):
        mark = mark or who
        filters = {"where": {"category": ["news", "sports", mark]}, "candidates": [mark, *(f"a{n}" for n in range(24))]}
        self._ask(who, attributes(mark), exclude=[mark, "a0"], **filters, **options)

    def share(self, who):
        self.visit(who, BOTH)
        self.bring(who, BOTH)

    def defer(self, who):
        self.visit(who, f"{who}-unseen", defer=True)
        self.bring(who, f"{who}-unseen", defer=True)

    def bring(self, who, mark=None, **options):
        mark = mark or who
        told = {"title": mark, "url": f"https://example.com/{mark}", "metadata": {mark: mark}}
        features = {"category": mark, "source": "wire", "tags": [mark, "common"], mark: 2}
        offered = [{"id": name, "attributes": features, **told} for name in (f"{mark}-1", f"{mark}-2", "common")]
        self._ask(who, {}, articles=offered, **options)

    def rank(self, who):
        actions = [{"id": name, "features": [{who: who}]} for name in (f"{who}-action", "common")]
        call = {"eventId": f"{who}-event", "contextFeatures": [{"who": who}], "actions": actions}
        self.service.personalizer.rank(convert(call, Rank))
        with suppress(Expired):  # it may be a repeat of an event that is too old for a reward
            self.service.personalizer.reward(f"{who}-event", {"": 1})

    def read(self, who):
        self.service.record_reads([{"user_id": who, "article_id": f"a{next(self.files) % 24}"}])

    def log_in(self, who):
        self.visit(anonymous := f"{who}-{next(self.files)}-anonymous")
        self.read(anonymous)
        self.service.merge_users(anonymous, into=who)

    def import_rows(self, who):
        self.rows += [f"{1773316800 + len(self.rows)},a1,{who},CLICKED,{mark},{mark}" for mark in (who, BOTH)]
        self._import(self.rows, "0")

    def import_again(self, _=None):
        self._import(self.rows, "1")
        for path in self.exports:
            self.service.import_log(path)

    def export(self, who):
        self.clock.advance(minutes=11)
        self.exports.append(f"{next(self.files)}.{'csv' if who == PEOPLE[0] else 'dsjson'}")
        self.service.exports.write(self.exports[-1])

    def exclude(self, who):
        self.service.exclude_from_learning(who, reason=f"{who}@example.com is a bot")
        self.service.exclude_from_learning(until=Clock()().replace(year=2020), reason=f"a flood from {who}")

    def refresh(self, _=None):
        self.service.refresh()  # with the impressions that have not settled
        self.clock.advance(minutes=11)
        self.service.refresh()

    def refit(self, _=None):
        self.clock.advance(days=1)
        self.service.refit()

    def roll_back(self, _=None):
        if versions := self.service.model_versions():
            self.service.activate_model(versions[-1].version)

    def experiment(self, _=None):
        try:
            self.service.experiments.start(f"trial {next(self.files)}", ["ucb1", "stumps"])
        except Conflict:
            self.service.experiments.report()
            self.service.experiments.stop()

    def change_policy(self, _=None):
        if self.service:
            self.service.close()
        policy, options = next(self.policies)
        self.service = Recommender(self.url, clock=self.clock, seed=1, policy=policy, policy_options=options)

    def archive(self, _=None):
        self.clock.advance(days=9)
        self.service.archive.move("archive")

    def erase(self, *people):
        totals = "SELECT sum(impressions), sum(clicks) FROM daily_ctr"
        before, versions = self.sql(totals), [one.version for one in self.service.model_versions()]
        rates, had = self.service.predict(attributes(STAYER)), stores(self.sql)
        self.service.archive.erase(*people, *(f"{who}-event" for who in people))
        self.erased.update(people)
        kept = "SELECT DISTINCT history FROM impressions WHERE history IS NOT NULL AND user_id IS NOT NULL ORDER BY 1"
        assert self.sql("SELECT id FROM logged_histories ORDER BY 1") == self.sql(kept)
        gone = "|".join([*self.erased, *[BOTH] * (len(self.erased) == len(PEOPLE))])
        has = stores(self.sql)
        assert [name for name, text in has.items() if re.search(gone, text.lower())] == []
        assert {name for name in had if STAYER in had[name]} == {name for name in has if STAYER in has[name]}
        assert self.sql(totals) == before
        assert [one.version for one in self.service.model_versions()] == versions
        with Recommender(self.url, clock=self.clock, **self._policy()) as restarted:
            assert restarted.ready() == self.service.ready()
            assert restarted.predict(attributes(STAYER)) == rates

    def _policy(self):
        return {name: getattr(self.service.settings, name) for name in ("policy", "policy_options")}

    def _ask(self, who, user, **options):
        answer = self.service.recommend(who, user, 2, request_id=f"{who}-{next(self.files)}", **options)
        self.clock.advance(seconds=3)
        for item in answer.items[:1]:
            self.service.reward(item.impression_id, 1)

    def _import(self, rows, clicked):
        lines = ["shown_at,article_id,user_id,clicked,email,region", "1773316700,a2,other,0,,", *rows]
        Path(name := f"{next(self.files)}.csv").write_text("\n".join(lines).replace("CLICKED", clicked))
        self.service.import_log(name)


SENDING = ("visit", "share", "defer", "bring", "rank", "import_rows", "read", "log_in", "exclude")
OTHERS = ("refresh", "refit", "roll_back", "experiment", "change_policy", "archive", "export", "import_again", "erase")
STEPS = st.lists(st.tuples(st.sampled_from(SENDING + OTHERS), st.sampled_from(PEOPLE)), min_size=8, max_size=20)
_FIRST = (*SENDING[:-1], "refresh", "roll_back", "experiment", "change_policy", "archive")
_THEN = (*SENDING[:-1], "export", "refit", "visit", "refresh", "visit", "exclude")
EVERYTHING = [(step, who) for step in (*_FIRST, *_THEN) for who in PEOPLE]
REACHED = {
    *("models.payload", "models.settled_payload", "models.delays", "tallies.first", "tallies.second", "tallies.third"),
    *("batches.placement", "eligible_sets.definition", "article_versions.title", "outcomes.article_id"),
    *("profiles.region", "replies.user_id", "sightings.user_id", "exclusions.reason", "impressions.request_id"),
    *("reads.user_id", "ignored.user_id", "merged_users.user_id", "merged_users.merged_into"),
}


# Shrinking would build hundreds of sites.
@settings(max_examples=int(os.environ.get("ERASURE_SEQUENCES", 3)), phases=[Phase.explicit, Phase.generate])
@given(steps=STEPS, together=st.booleans())
@example(steps=EVERYTHING, together=False)
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.slow
def test_nothing_of_theirs_is_left_after_any_sequence(kind, request, monkeypatch, steps, together):
    monkeypatch.setattr(delays, "FEWEST_CLICKS", 1)
    monkeypatch.setattr(Pool, "known_values", lambda _, where: where)  # older logs hold whole filters
    (folder := Path(f"site-{next(_folders)}").resolve()).mkdir()
    url = f"sqlite:///{folder}/site.db" if kind == "sqlite" else request.getfixturevalue("cluster").new_database()
    with chdir(folder), Sql(url) as sql:
        site = Site(url, sql)
        try:
            for step, who in steps:
                if step in SENDING:
                    site.erased.discard(who)  # they have come back
                getattr(site, step)(who)
            if steps == EVERYTHING:  # the search can see into each of these
                assert traces(sql, PEOPLE[0]) >= REACHED
            for people in [PEOPLE] if together else zip(PEOPLE):
                site.erase(*people)
            site.import_again()
            site.refit()
            assert traces(sql, "|".join([*PEOPLE, BOTH])) == set()
            assert site.service.evaluate("uniform", periods=1).impressions >= 4
        finally:
            site.service.close()
