"""`recommender log export` in each format, and importing what it wrote into an empty database."""

import tempfile
from pathlib import Path

from benchmarks.commands import command
from benchmarks.common import Archive, header, row

ARTICLES = 20  # each line of DSJSON lists them all


def exports(arguments):
    size = arguments.impressions or 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        archive, url = Archive(folder, ARTICLES), arguments.postgresql or f"sqlite:///{folder}/ours.db"
        command(url, "articles", "import", archive.articles)
        command(url, "log", "import", archive.log(size))
        header(f"{size:,} impressions", "File, MB", "Export, s", "Peak MB", "Import, s", "Peak MB")
        for suffix in ("parquet", "csv", "csv.gz", "dsjson.gz"):
            path = Path(folder, f"export.{suffix}")
            written = command(url, "log", "export", path)
            with tempfile.TemporaryDirectory() as empty:
                read = command(f"sqlite:///{empty}/other.db", "log", "import", path)
            row(f"`.{suffix}`", *(f"{one:,.0f}" for one in (path.stat().st_size / 2**20, *written, *read)))
            path.unlink()
