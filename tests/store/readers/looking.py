"""Short ways to send reads, and to see what is stored for a reader."""

from datetime import timedelta

from recommender.bandit.readers.history import FLAGS, article_key
from recommender.store.readers.histories import histories

NAMES = {article_key(f"a{n}"): f"a{n}" for n in range(300)}


def read(service, user_id, *article_ids, **more):
    return service.record_reads([{"user_id": user_id, "article_id": name, **more} for name in article_ids])


def read_in_turn(service, clock, user_id, numbers):
    """Article n was read n minutes after a moment yesterday."""
    start = clock() - timedelta(days=1)
    service.record_reads(
        [{"user_id": user_id, "article_id": f"a{n}", "read_at": start + timedelta(minutes=n)} for n in numbers]
    )


def show(service, user_id, article_id, **options):
    return service.recommend(user_id, candidates=[article_id], **options).items[0].impression_id


def history(service, user_id, most=500):
    with service._database.read() as session:
        return histories(session, [user_id, "stranger"], most).get(user_id)


def reads_of(service, user_id, most=500):
    """Return the flags of each article that was read."""
    found = history(service, user_id, most)
    return {NAMES[one & ~FLAGS]: one & FLAGS for one in found.reads.tolist()} if found else {}


def ignores_of(service, user_id):
    found = history(service, user_id)
    return [NAMES[key] for key in found.ignored.tolist()] if found else []
