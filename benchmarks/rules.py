"""What each kind of editors' rule costs a server."""

import tempfile
from datetime import UTC, datetime, timedelta

from benchmarks.common import Archive, header, our_rate, row
from recommender import Recommender

COUNT = 4


def rules(arguments):
    header("Rules", "Slates a second", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        site, url = Archive(folder, 1000), f"sqlite:///{folder}/ours.db"
        key, rates = site.state(url, 50_000), []
        category, until = site.newsroom.attributes[0]["category"], datetime.now(UTC) + timedelta(hours=1)
        for name, change in [
            ("None", lambda editors: None),
            ("A pin and a block", lambda editors: (editors.pin("a0", until), editors.block("a1"))),
            ("And a category cap", lambda editors: editors.cap_category(category, 2)),
            ("And a frequency cap", lambda editors: editors.cap_frequency(3)),
        ]:
            with Recommender(url) as service:
                change(service.editorial)
            rates.append(our_rate(url, key, COUNT))
            row(name, f"{rates[-1]:,.0f}", f"{rates[-1] / rates[0]:.2f}")
