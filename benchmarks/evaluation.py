"""`recommender evaluate` on a long imported log."""

import tempfile

from benchmarks.commands import command
from benchmarks.common import Archive, header, row


def evaluation(arguments):
    with tempfile.TemporaryDirectory() as folder:
        archive, url = Archive(folder, 1000), arguments.postgresql or f"sqlite:///{folder}/ours.db"
        command(url, "articles", "import", archive.articles)
        command(url, "log", "import", archive.log(size := arguments.impressions or 10_000_000))
        header(f"{size:,} impressions", "Seconds", "MB")
        for words in (["uniform"], ["thompson"], ["thompson", "--by", "category"], ["linucb"]):
            seconds, peak = command(url, "evaluate", "--json", "--policy", *words)
            row(f"`--policy {' '.join(words)}`", f"{seconds:.0f}", f"{peak:,.0f}")
