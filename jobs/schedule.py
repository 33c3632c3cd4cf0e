"""Run each job on its schedule.

Every scheduler asks, at start and then on each tick, whether a job's present period has been done; the database
answers. That one rule runs a period once across hosts, catches up after downtime and takes over from a dead process.
"""

import logging
import time
from datetime import UTC, datetime

import structlog
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from recommender.jobs.periods import Job, jobs
from recommender.runtime import memory
from recommender.runtime.clock import moment
from recommender.service import Recommender

log = structlog.get_logger()


def run_if_due(service: Recommender, job: Job) -> None:
    """Run each of the job's steps that has not been done in this period. A failure is logged, and ends the run."""
    period = job.period(time.time())
    for name in job.names:
        started = time.monotonic()
        try:
            done = service.run_job(name, period)
        except Exception:
            log.exception("job failed", job=name)
            return
        finally:
            memory.give_back()
        if done and done.version:
            log.info("job succeeded", job=name, detail=str(done), seconds=round(time.monotonic() - started, 3))


def follow_clock(scheduler: BackgroundScheduler) -> None:
    """Reschedule the jobs after the clock has stepped back. They would otherwise sleep until it had caught up."""
    for job in scheduler.get_jobs():
        if (
            isinstance(job.trigger, IntervalTrigger)
            and job.next_run_time > datetime.now(UTC) + 2 * job.trigger.interval
        ):
            job.reschedule(job.trigger)


def start(service: Recommender) -> BackgroundScheduler:
    """Start a scheduler with all the jobs, and return it. The caller shuts it down."""
    logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)  # it warns of each tick during a long refit
    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
    for job in jobs(service.settings):
        # Just after a period begins, so that jitter never puts two ticks in one period and none in the next.
        tick = min(job.length, 60)
        trigger = IntervalTrigger(seconds=tick, start_date=moment(job.offset + tick / 50), timezone=UTC)
        scheduler.add_job(run_if_due, args=(service, job), next_run_time=datetime.now(UTC))
        scheduler.add_job(run_if_due, trigger, args=(service, job))
    scheduler.start()
    return scheduler
