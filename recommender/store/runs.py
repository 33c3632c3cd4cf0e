"""The ledger of job runs, with one row for each job and period."""

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session

KEPT_DAYS = 90
RETRY_SECONDS = 900


def due(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    sql = "SELECT status, attempts, started_at FROM runs WHERE job = :job AND policy = :policy AND period = :period"
    run = session.run(sql, job=job, policy=policy, period=period).first()
    if run is None:
        return True
    # A run that was cut off is taken over at once; one that fails, or keeps killing its process, after a pause.
    at_once = run.status in ("running", "interrupted") and run.attempts < 3
    return run.status != "succeeded" and (at_once or abs(now - run.started_at) >= RETRY_SECONDS)


def comes_again(session: Session, job: str, policy: str, period: float, now: float) -> bool:
    """Has the clock stepped back to this period, and the job not run since? Hosts one period apart do not count."""
    mine = "FROM runs WHERE job = :job AND policy = :policy"
    sql = f"SELECT 1 {mine} AND period > :period LIMIT 2"
    if len(session.run(sql, job=job, policy=policy, period=period).all()) < 2:
        return False
    return (
        not period
        <= session.scalar(f"SELECT started_at {mine} ORDER BY id DESC LIMIT 1", job=job, policy=policy)
        <= now
    )


def succeeded(session: Session, job: str, policy: str, period: float) -> bool:
    sql = "SELECT status FROM runs WHERE job = :job AND policy = :policy AND period = :period"
    return bool(session.scalar(sql, job=job, policy=policy, period=period) == "succeeded")


def start(session: Session, job: str, policy: str, period: float | None, now: float) -> int:
    """For the holder of the job's lock, to whom any run that still looks busy is a dead one."""
    mine = {"job": job, "policy": policy}
    session.run(
        "UPDATE runs SET status = 'interrupted' WHERE job = :job AND policy = :policy AND status = 'running'", **mine
    )
    session.run("DELETE FROM runs WHERE started_at < :limit", limit=now - KEPT_DAYS * DAY)
    sql = """
        INSERT INTO runs (job, policy, period, status, started_at, attempts)
        VALUES (:job, :policy, :period, 'running', :now, 1)
        ON CONFLICT (job, policy, period) DO UPDATE
        SET status = 'running', started_at = :now, finished_at = NULL, detail = NULL, attempts = runs.attempts + 1"""
    session.run(sql, period=period, now=now, **mine)
    return session.scalar(
        "SELECT max(id) FROM runs WHERE job = :job AND policy = :policy AND status = 'running'", **mine
    )


def finish(session: Session, run: int, status: str, version: int | None, detail: str, now: float) -> None:
    sql = """UPDATE runs SET status = :status, finished_at = :now, model_version = :version, detail = :detail
        WHERE id = :id"""
    session.run(sql, status=status, now=now, version=version, detail=detail, id=run)


def last_finished(session: Session, policy: str) -> list[tuple[str, str, float]]:
    """When each job last ended in each status: by the order of runs, which a wrong clock does not upset."""
    sql = """SELECT job, status, finished_at FROM runs WHERE id IN (
        SELECT max(id) FROM runs WHERE policy = :policy AND finished_at IS NOT NULL GROUP BY job, status)"""
    return [(row[0], row[1], row[2]) for row in session.run(sql, policy=policy)]


def last_succeeded(session: Session, policy: str) -> dict[str, float]:
    """Return when each job last succeeded."""
    return {job: at for job, status, at in sorted(last_finished(session, policy)) if status == "succeeded"}


def first_started(session: Session, policy: str) -> float | None:
    """Return when the earliest run that is kept began."""
    return session.scalar("SELECT min(started_at) FROM runs WHERE policy = :policy", policy=policy)
