"""How long the dashboard's pages take on a large site, the first time that a worker makes each and after that."""

import re
import statistics
import tempfile
import urllib.parse
import urllib.request
from functools import partial

from benchmarks.common import RECOMMENDER, Archive, header, row, server, timed
from recommender import Recommender
from recommender.reports.experiment_reports import MOST_LIVE
from recommender.simulation import news
from recommender.store.log.figures import MOST_UNTALLIED

ARTICLES = 50_000
PAGES = {
    "Overview, 30 days": "/?hours=720",
    "Winners, 30 days by region": "/dashboard/winners?days=30&by=region",
    "Why, by a reader's id": "/dashboard/why?user_id=u1",
    "Why": "/dashboard/why?user.gender=female&user.age=34&user.device=tablet&user.region=region+150",
    "Rules, with a search": "/dashboard/rules?find=number+4999",
    "Experiments": "/dashboard/experiments",
    "Bidding": "/dashboard/bidding",
    "Health": "/dashboard/health",
}


def dashboard(arguments):
    with tempfile.TemporaryDirectory() as folder:
        url = arguments.postgresql or f"sqlite:///{folder}/ours.db"
        key = state(url, folder, size := arguments.impressions or 3_000_000)
        header(f"{size:,} impressions, {ARTICLES:,} live articles", "First load, s", "Median of 5, s")
        measure(url, key)


def state(url, folder, impressions):
    """With as much untallied traffic, and as large an experiment, as pages add up for themselves. Returns a key."""
    archive, profiles = Archive(folder, ARTICLES), news.profile_attributes()
    with Recommender(url, click_window_seconds=0, uniform_share=0.2) as service:
        service.put_articles(
            {"id": f"a{number}", "title": f"Story number {number}", "attributes": one}
            for number, one in enumerate(archive.newsroom.attributes)
        )
        service.import_log(archive.log(impressions))
        service.run_job("refit")
        service.campaigns.put("spring", revenue=2.5, max_bid=2)
        service.experiments.start("spring", ["thompson"], control=0.2)
        readers = archive.sample(min(MOST_LIVE, MOST_UNTALLIED) // 5)[0]
        answers = service.recommend_many(
            {"user_id": f"u{number}", "user": profiles[one], "count": 5} for number, one in enumerate(readers)
        )
        service.click([answer.items[0].impression_id for answer in answers[::5]])
        return service.keys.create("admin")


def measure(url, key):
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, _):

        def load(path, form=None):
            with browser.open(f"http://127.0.0.1:{port}{path}", form and urllib.parse.urlencode(form).encode()) as page:
                return page.read().decode()

        token = re.search(r'name="csrf" value="(\w+)"', load("/dashboard/sign-in"))[1]
        browser.add_handler(Stay())  # or signing in would load the first page
        load("/dashboard/sign-in", {"csrf": token, "key": key})
        for name, path in PAGES.items():
            first, *later = (timed(partial(load, path)) for _ in range(6))
            if "Sign out" not in load(path):
                raise SystemExit(f"{path} was not shown")
            row(name, f"{first:.2f}", f"{statistics.median(later):.2f}")


class Stay(urllib.request.BaseHandler):
    handler_order = 0

    def http_error_303(self, request, response, *_):
        return response
