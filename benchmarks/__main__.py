"""python -m benchmarks [NAME ...]: the figures in the docs, as Markdown tables.

Needs `pip install '.[peers]'`, Linux with two cores and nothing else running, and wrk for those that load a server.
"""

import argparse
import importlib

OF_POLICIES = ("ranking", "shift", "bounds", "challenge", "costs")
UNATTENDED = ("mishaps", "steady")
NAMES = (
    "serving",
    "latency",
    "learning",
    "tags",
    "regret",
    "readers",
    "histories",
    "delay",
    "outcomes",
    "headlines",
    "pages",
    "audiences",
    *UNATTENDED,
    *OF_POLICIES,
    "tuning",
    "constants",
    "evaluation",
    "scale",
    "estimators",
    "debiasing",
    "uplift",
    "exports",
    "bidding",
    "budget",
    "dashboard",
    "widget",
    "filters",
    "rules",
    "personalizer",
    "crowded",
    "heavy",
    "overload",
    "soak",
)


def module_of(name):
    return "policies" if name in OF_POLICIES else "unattended" if name in UNATTENDED else name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--postgresql", metavar="URL", help="an empty database, for those that can use one")
    parser.add_argument("--impressions", type=int, help="the size of the log, for those that read one")
    parser.add_argument("--rate", type=int, default=500, help="requests a second, for `latency`")
    parser.add_argument("--hillstrom", metavar="FILE", help="the e-mail experiment, for `uplift`")
    parser.add_argument("--coat", metavar="FOLDER", help="the Coat ratings, for `debiasing`")
    parser.add_argument("--readers", metavar="FOLDER", help="what real people liked, for `readers`")
    parser.add_argument("--upworthy", metavar="FILE", help="real headline tests, for `headlines`")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"unknown: {', '.join(unknown)}")
    for name in arguments.names or NAMES:
        print(f"\n## {name}\n", flush=True)
        getattr(importlib.import_module(f"benchmarks.{module_of(name)}"), name)(arguments)
