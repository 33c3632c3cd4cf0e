"""Personalizer's rank calls a second, beside recommendations from the catalogue."""

import json
import tempfile
from pathlib import Path

from benchmarks.common import RECOMMENDER, Archive, header, our_rate, rate, row, server
from recommender import Recommender
from recommender.runtime.validation import convert
from recommender.serving.personalizer import Rank
from recommender.simulation import news

CALLS, LEARNT = 5000, 1000
CASES = ("The same 5", 5, 5), ("The same 50", 50, 50), ("Another 50 of 1,000", 50, 1000), ("50 new ones", 50, 10**9)


def personalizer(arguments):
    header("Actions in each call", "Calls a second", "Ratio to recommendations")
    with tempfile.TemporaryDirectory() as folder:
        site, bodies, profiles = Archive(folder, 1000), Path(folder, "bodies"), news.profile_attributes()
        usual = our_rate(url := f"sqlite:///{folder}/site.db", site.state(url, 50_000))
        features = site.newsroom.attributes
        for name, size, among in CASES:
            calls = [
                {
                    "contextFeatures": [profiles[one]],
                    "actions": [
                        {"id": f"a{n}", "features": [features[n % len(features)]]}
                        for n in site.rng.choice(among, size, replace=False)
                    ],
                }
                for one in site.sample(CALLS)[0]
            ]
            bodies.write_text("\n".join(map(json.dumps, calls)))
            with Recommender(url := f"sqlite:///{folder}/{among}.db", click_window_seconds=0) as service:
                for call in calls[:LEARNT]:
                    event = service.personalizer.rank(convert(call, Rank))["eventId"]
                    service.personalizer.reward(event, {"": site.rng.random()})
                service.refit()
                key = service.keys.create("serve")
            with server([*RECOMMENDER, "serve", "--no-jobs"], {"RECOMMENDER_DATABASE_URL": url}) as (port, _):
                found = rate(port, bodies, key, path="/personalizer/v1.0/rank", script="bodies.lua")
            row(name, f"{found:,.0f}", f"{found / usual:.2f}")
