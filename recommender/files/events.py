"""Impressions from a file that says more than a plain log does: an export, or DSJSON."""

from typing import NamedTuple


class Event(NamedTuple):
    """An impression as the log holds it, and its outcome."""

    id: str
    shown_at: float
    request_id: str | None
    user_id: str | None
    profile: int
    article_version: int
    position: int
    age_seconds: int
    propensity: float | None
    policy: str | None
    model_version: int | None
    predicted_ctr: float | None
    is_uniform: int
    eligible_count: int | None
    eligible_set: int | None
    learn: int
    article_id: str
    reward: float
    clicked_at: float | None
    rewarded: bool


def impression_id(given: str, content: str) -> str:
    """SQL for the id of the impression at `shown_at`: the given one if we issued it, or else one made of `content`.

    Ids begin with their time. Keeping ours means that a log's own export adds nothing to it.
    """
    ms = "(round(shown_at * 1e6)::BIGINT // 1000)"
    ours = f"regexp_full_match({given}, '[0-9a-f]{{32}}') AND abs(TRY_CAST('0x' || {given}[:12] AS BIGINT) - {ms}) <= 1"
    return f"CASE WHEN {ours} THEN {given} ELSE printf('%012x', {ms}) || md5(to_json({content})::VARCHAR)[:20] END"
