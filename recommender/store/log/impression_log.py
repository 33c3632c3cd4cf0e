"""Defines the impression record, writes impressions and clicks, and does the look-ups that a request needs.

This is the serving path, so its SQL is raw.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from recommender.bandit.features.attributes import OFFERED_ID, VISITOR_COLUMNS, Attributes, Profile, column_values
from recommender.runtime.clock import DAY, MINUTE
from recommender.store.engine.database import Session

IMPORTED = "imported"  # the policy of an impression that came from a file
PINNED, APPRENTICE = "pinned", "apprentice"  # and of those that an editor or the caller chose
LONGEST_AGE = 2**31 - 1  # seconds, which is the most that the column holds
# SQL for the article version `a`. One that an export brought can be outside the catalogue and yet be of its article.
NOT_INLINE = f"""(a.id > 0 OR replace(a.attributes, '"{OFFERED_ID}"', '') = a.attributes)"""


class Impression(NamedTuple):
    """Records that an article was shown. It is the one definition: inserts, imports and the archive follow its fields.

    A new field goes last, with a default. It also needs a migration, and a place in `tables`, `parquet.SCHEMA` and
    `exported.COLUMNS`, which a test checks.
    """

    id: str
    request_id: str | None
    shown_at: float
    user_id: str | None
    profile: int
    article_version: int
    position: int
    age_seconds: int
    propensity: float | None
    policy: str
    model_version: int | None
    predicted_ctr: float | None
    is_uniform: int
    eligible_count: int | None
    eligible_set: int | None
    learn: int
    deferred: int = 0
    history: int | None = None  # the id in `logged_histories` of what was known of the reader
    signals: int | None = None  # a 63-bit code of how the article matched that history
    variant_id: str | None = None
    variant_propensity: float | None = None  # the chance that the reader had of being given that variant
    variant_number: int | None = None  # its place among those of the article version, from 1
    variant_cohort: int | None = None  # equal for readers whose variants were drawn with much the same chances


_IMPERSONAL = Impression._fields.index("history")  # the fields before it are all that a stranger's impression has
_PERSONAL = Impression._fields.index("variant_id")


class OutcomeRow(NamedTuple):
    """Records an impression's reward.

    It repeats the reader, the article and the time, so that a reader's history is one index range.
    """

    impression: str
    batch: int
    reward: float
    clicked_at: float | None
    user_id: str | None
    article_id: str
    shown_at: float


class ReplyItem(NamedTuple):
    """Holds one article of a `Reply`."""

    impression_id: str
    article_version: int
    propensity: float
    slot: str | None = None
    variant_id: str | None = None


class Reply(NamedTuple):
    """Keeps enough of an answer to give it again when its request is repeated."""

    digest: int
    model_version: int
    user_id: str
    items: list[ReplyItem]


class Shown(NamedTuple):
    """Describes an impression as feedback finds it. `offered` says that its article was inline."""

    batch: int
    epoch: int | None
    arm: int | None
    user_id: str | None
    article_id: str
    shown_at: float
    placement: str
    learn: int
    deferred: int
    offered: bool
    reward: float | None


class EligibleSet(msgspec.Struct, omit_defaults=True):
    """Tells, with the catalogue's history and the time, which articles a request could get."""

    revision: int
    max_article_age_days: float
    candidates: list[str] | None
    where: Mapping[str, list[str]]
    exclude: list[str]
    offered: list[int] | None = None  # the request's inline versions, in place of the catalogue
    rules: int = 0  # the latest editorial change
    pins: list[tuple[int, str]] = []  # those that applied
    count: int = 0  # the slate's length as asked for, where pins or caps make it matter
    where_not: Mapping[str, list[str]] = {}
    born_since: float | None = None  # under `max_age_hours`, when the oldest article that was young enough came out
    placement: str = ""  # if it has caps of its own
    has_url: bool = False  # if that was asked for, and left some article out

    def is_narrowed(self, eligible_count: int) -> bool:
        """Tell whether the request limited the choice. A few exclusions do not, as they may be its reader's clicks."""
        lists = self.candidates is not None or self.offered is not None or len(self.exclude) > eligible_count
        return lists or self.born_since is not None or bool(self.where or self.where_not)

    def candidate_set_key(self) -> bytes:
        """Return a key that is equal for sets that differ only in what they exclude, pin, cap or count."""
        return msgspec.msgpack.encode(msgspec.structs.replace(self, exclude=[], pins=[], count=0, placement=""))


def id_prefix(time: float) -> str:
    """Return what the ids that are issued at a time begin with."""
    return f"{int(time * 1000) % 2**48:012x}"


def new_ids(now: float) -> Iterator[str]:
    """Yield ids of 80 random bits each, behind the time so that the index grows at its end."""
    prefix = id_prefix(now)
    while True:
        # Many at once, since each call lets other threads cut in.
        yield from map(prefix.__add__, os.urandom(640).hex(" ", 10).split())


def age(shown_at: float, born: float) -> int:
    """Return an article's age in seconds, within what the column holds."""
    seconds = int(shown_at - born)
    return seconds if 0 <= seconds <= LONGEST_AGE else min(max(seconds, 0), LONGEST_AGE)


def add_profiles(session: Session, profiles: Iterable[Profile]) -> None:
    """Store those of the profiles that are new."""
    # Sorted, as two transactions that insert the same keys in different orders would deadlock.
    rows = sorted((one.id, one.json, *column_values(one.attributes, VISITOR_COLUMNS)) for one in profiles)
    session.insert("profiles", ("id", "attributes", *VISITOR_COLUMNS), rows, if_new=True)


def profiles(session: Session, ids: Sequence[int]) -> dict[int, Attributes]:
    """Return the visitor attributes of those of these profiles that exist."""
    rows = session.for_ids("SELECT id, attributes FROM profiles WHERE id IN :ids", ids)
    return {key: msgspec.json.decode(attributes) for key, attributes in rows}


def add_eligible_sets(session: Session, definitions: Mapping[int, str]) -> None:
    """Store those of the eligible sets that are new, given the JSON of each by its id."""
    session.insert("eligible_sets", ("id", "definition"), sorted(definitions.items()), if_new=True)


def eligible_sets(session: Session, ids: Sequence[int]) -> dict[int, EligibleSet]:
    """Return those of these eligible sets that exist."""
    rows = session.for_ids("SELECT id, definition FROM eligible_sets WHERE id IN :ids", ids)
    return {key: msgspec.json.decode(definition, type=EligibleSet) for key, definition in rows}


def add_batch(
    session: Session,
    shown: tuple[float, float],
    settles_at: float,
    size: int,
    placement: str = "",
    staged: int = 0,
    arm: int | None = None,
) -> int:
    """Store a batch, and return its id.

    `shown` is the first and last time, within one UTC day. `size` counts the impressions to learn from.

    A batch is out of sight while `staged` is 1, for an import, or `hidden.HIDDEN`, for a large call.
    """
    times = {"first_shown": shown[0], "last_shown": shown[1], "day": int(shown[0] // DAY), "settles_at": settles_at}
    return session.create("batches", **times, size=size, placement=placement, staged=int(staged), arm=arm)


def add_impressions(session: Session, batch: int, impressions: Sequence[Impression]) -> None:
    """Store impressions in a batch. The last fields are left out where they are empty, as binding NULL is slow."""
    head, columns = (batch,), ("batch", *Impression._fields)
    by_width = defaultdict(list)
    for one in impressions:
        width = len(one) if one.variant_id else _PERSONAL if one.history or one.signals else _IMPERSONAL
        by_width[width].append(head + one[:width])
    for width, rows in by_width.items():
        session.insert("impressions", columns[: 1 + width], rows)


def with_history(impressions: Iterable[Impression], history: int) -> list[Impression]:
    """Point impressions at a logged history, in a third of the time that `_replace` takes."""
    return [Impression._make((*one[:_IMPERSONAL], history, *one[_IMPERSONAL + 1 :])) for one in impressions]


def add_imported(session: Session, batch: int, impressions: Sequence[Impression], fields: Sequence[str]) -> None:
    """Store only some fields of impressions, and leave the others empty, which is quicker than binding NULL."""
    head, values = (batch,), attrgetter(*fields)
    session.insert("impressions", ("batch", *fields), [head + values(one) for one in impressions])


def add_outcomes(session: Session, outcomes: Iterable[OutcomeRow]) -> None:
    """Store outcomes, except for impressions that have one already."""
    session.insert("outcomes", OutcomeRow._fields, sorted(outcomes), if_new=True)


def add_replies(session: Session, replies: Mapping[str, Reply]) -> None:
    """Store replies by their keys. This fails if another process has just answered one of these requests."""
    rows = [(key, *reply[:-1], msgspec.json.encode(reply.items).decode()) for key, reply in sorted(replies.items())]
    session.insert("replies", ("id", *Reply._fields), rows)


def replies(session: Session, keys: Sequence[str]) -> dict[str, Reply]:
    """Return the stored replies that have these keys."""
    sql = f"""SELECT r.id, digest, model_version, user_id, r.items
        FROM {session.each("keys")} CROSS JOIN replies r WHERE r.id = u.value"""
    rows = session.fetch(sql, keys=session.listed(keys))
    return {key: Reply._make((*head, msgspec.json.decode(items, type=list[ReplyItem]))) for key, *head, items in rows}


def recent_clicks(session: Session, user_ids: Sequence[str], since: float, most: int) -> Mapping[str, list[str]]:
    """Return each reader's latest clicked articles, at a cost that `most` bounds however much a bot has clicked."""
    latest = (
        "FROM outcomes WHERE user_id = u.value AND shown_at >= :since AND reward > 0 ORDER BY shown_at DESC LIMIT :most"
    )
    if session.postgresql:
        sql = f"""SELECT u.value, o.article_id FROM json_array_elements_text(CAST(:users AS json)) u,
            LATERAL (SELECT article_id {latest}) o"""
    else:
        sql = f"""SELECT u.value, o.article_id FROM json_each(:users) u
            CROSS JOIN outcomes o ON o.rowid IN (SELECT rowid {latest})"""
    clicked, users = defaultdict(list), msgspec.json.encode(user_ids).decode()
    for user_id, article_id in session.fetch(sql, users=users, since=since, most=most):
        clicked[user_id].append(article_id)
    return clicked


def find_impressions(session: Session, ids: Sequence[str]) -> dict[str, Shown]:
    """Return those of these impressions that we issued.

    No job seals a batch until the transaction ends, so `epoch` stays true.
    """
    session.lock("epoch", shared=True)
    if session.postgresql:  # or another process could activate one, or give it another outcome, meanwhile
        sql = "SELECT 1 FROM impressions WHERE id IN :ids ORDER BY id FOR UPDATE"
        list(session.for_ids(sql, sorted(ids)))
    sql = """
        SELECT i.id, i.batch, b.epoch, b.arm, i.user_id, a.article_id, i.shown_at, b.placement, i.learn,
            i.deferred, i.article_version < 0, o.reward
        FROM impressions i JOIN batches b ON b.id = i.batch JOIN article_versions a ON a.id = i.article_version
        LEFT JOIN outcomes o ON o.impression = i.id
        WHERE i.id IN :ids AND i.policy <> :imported"""
    return {name: Shown._make(shown) for name, *shown in session.for_ids(sql, ids, imported=IMPORTED)}


def article_version(session: Session, impression_id: str) -> int | None:
    """Return the article version of an impression that we served, if it is in the database."""
    sql = "SELECT article_version FROM impressions WHERE id = :name AND policy <> :imported"
    return session.scalar(sql, name=impression_id, imported=IMPORTED)


def url_of(session: Session, version: int) -> str | None:
    """Return the article's URL as it is now, so that a corrected address mends the links that were sent."""
    sql = """SELECT coalesce(now.url, a.url) FROM article_versions a
        LEFT JOIN article_versions now ON a.id > 0 AND now.id = (
            SELECT max(v.id) FROM article_versions v JOIN catalogue_changes c ON c.id = v.change
            WHERE v.article_id = a.article_id AND c.revision IS NOT NULL
        ) WHERE a.id = :version"""
    return session.scalar(sql, version=version)


def activate(
    session: Session, deferred: Mapping[str, Shown], now: float, window: Callable[[int | None, str], float]
) -> dict[str, Shown]:
    """Move deferred impressions, with any rewards, to new batches whose click window starts now."""
    groups: defaultdict[tuple[float, int | None, str], list[str]] = defaultdict(list)
    for name, one in sorted(deferred.items()):
        groups[one.shown_at // MINUTE, one.arm, one.placement].append(name)
    moved: dict[str, Shown] = {}
    for (_, arm, placement), names in groups.items():
        times, size = [deferred[name].shown_at for name in names], sum(deferred[name].learn for name in names)
        batch = add_batch(session, (min(times), max(times)), now + window(arm, placement), size, placement, arm=arm)
        for table, key, more in (("impressions", "id", ", deferred = 0"), ("outcomes", "impression", "")):
            session.change_ids(f"UPDATE {table} SET batch = :batch{more} WHERE {key} IN :ids", names, batch=batch)
        moved |= {name: deferred[name]._replace(batch=batch, epoch=None, deferred=0) for name in names}
    return moved


def feedback_batches(session: Session, impressions: Mapping[str, Shown], now: float) -> dict[str, int]:
    """Return the batch for each impression's feedback: its own, to be learnt from with it, or a new one if sealed."""
    late: dict[tuple[float, int | None], int] = {}  # by when the impression was shown, so that the two fade alike
    batches = {}
    for name, shown in impressions.items():
        period = shown.shown_at // MINUTE, shown.arm
        if shown.epoch is not None and period not in late:
            late[period] = add_batch(session, (shown.shown_at, shown.shown_at), now, size=0, arm=shown.arm)
        batches[name] = shown.batch if shown.epoch is None else late[period]
    return batches


def add_rewards(
    session: Session, rewards: Mapping[str, tuple[Shown, float]], batches: Mapping[str, int], now: float
) -> None:
    """Store each reward in the batch that `feedback_batches` gave its impression."""
    rows = [
        OutcomeRow(name, batches[name], reward, now if reward > 0 else None, one.user_id, one.article_id, one.shown_at)
        for name, (one, reward) in rewards.items()
    ]
    add_outcomes(session, rows)
