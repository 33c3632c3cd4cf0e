"""Define the `recommender` command. The commands are thin, because the service does the work."""

import sys

import click

from recommender.cli import (
    archive,
    articles,
    backups,
    demo,
    evaluate,
    experiments,
    keys,
    learning,
    log,
    models,
    reads,
    running,
    simulate,
    status,
    uplift,
)
from recommender.errors import RecommenderError


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="recommender")
def recommender() -> None:
    """Pick articles for readers, log impressions and clicks to SQL, and learn from them.

    The database is RECOMMENDER_DATABASE_URL, by default the SQLite file recommender.db. Other settings come from
    RECOMMENDER_* variables and recommender.toml.
    """


for command in (
    *(demo.demo, running.serve, running.jobs, status.status, keys.keys),
    *(articles.articles, log.log, reads.reads, models.models, learning.refresh, learning.refit, learning.tune),
    *(simulate.simulate, evaluate.evaluate, experiments.experiments, uplift.uplift),
    *(archive.archive, archive.erase, backups.backup, backups.restore, backups.analyst),
):
    recommender.add_command(command)


def main() -> None:
    """Run the command line. Any failure that is not a bug ends in one line on standard error."""
    try:
        sys.exit(recommender(prog_name="recommender", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except click.Abort:
        message, status = "interrupted", 130
    except (RecommenderError, OSError) as error:
        message, status = str(error), 1
    click.echo(f"Error: {' '.join(message.split())}", err=True)
    sys.exit(status)
