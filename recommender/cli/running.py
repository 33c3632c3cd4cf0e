"""Define `serve` and `jobs`, which run until stopped. Each imports its own libraries, to keep other commands quick."""

from contextlib import nullcontext

import click

from recommender.cli.options import open_service
from recommender.cli.status import fail_on
from recommender.service import Recommender


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@click.option(
    "--workers", type=click.IntRange(1, 256), default=1, show_default=True, help="Processes; one for each core."
)
@click.option("--no-jobs", is_flag=True, help="Leave refresh and refit to `recommender jobs` or cron.")
def serve(host: str, port: int, workers: int, no_jobs: bool) -> None:
    """Serve the HTTP API, and run the jobs in a process beside it."""
    from recommender.jobs import process
    from recommender.runtime import logs
    from recommender.web import server

    address = server.claim(host, port)
    Recommender().close()  # migrate once, and fail here on a bad setting rather than in every worker
    logs.configure()
    with nullcontext() if no_jobs else process.in_background():
        server.serve(address, port, workers)


@click.command()
@click.option("--check", is_flag=True, help="Run nothing; fail if a job has failed, was killed or is late.")
@click.option("--run", "job", type=click.Choice(Recommender.JOBS), help="Run this one job now, and end.")
def jobs(check: bool, job: str | None) -> None:
    """Run the scheduler alone. Any number may share a database."""
    if not check and not job:
        from recommender.jobs import process

        process.run()
        return
    service = open_service()
    if job:
        click.echo(str(service.run_job(job)))
    if check:
        fail_on([one.problem for one in service.job_statuses() if one.problem])
        click.echo("The jobs are keeping up.")
