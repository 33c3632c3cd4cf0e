import os
import subprocess
import time

from benchmarks.common import RECOMMENDER


def command(url, *words):
    """Its seconds, start-up included, and its peak memory in MB."""
    variables, started = os.environ | {"RECOMMENDER_DATABASE_URL": url}, time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *RECOMMENDER, *words], env=variables, capture_output=True, check=True
    )
    return time.perf_counter() - started, int(done.stderr.split()[-1]) / 1024
