"""Gives a reader one of a story's variants, and the same one from then on."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec

from recommender.bandit import headlines
from recommender.bandit.features.attributes import fingerprint
from recommender.store import catalogue, variants
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Session
from recommender.store.variants import Assignment, VariantShares

_CACHED_STORIES = 4096
_UNTESTED = VariantShares((), (), 0)


class VariantPicker:
    """Picks variants for a group of requests, with each story's shares as the last refresh left them."""

    def __init__(self, tests: Mapping[str, VariantShares]) -> None:
        self._tests = tests
        self._assigned: dict[tuple[str, str], Assignment] = {}

    def look_up(self, session: Session, readers: Sequence[str]) -> None:
        """Read the variants that these readers have been given."""
        self._assigned = {(one.user_id, one.article_id): one for one in variants.assignments(session, readers)}

    def pick(self, user_id: str, story: ArticleVersion, new: list[Assignment]) -> tuple[str, float, int, int]:
        """Return the variant's id, propensity, number and cohort. A first assignment is added to `new`."""
        key = user_id, story.article_id
        ids, shares, cohort = _distribution(story.variants, self._tests.get(story.article_id, _UNTESTED))
        if not (given := self._assigned.get(key)) or given.variant_id not in ids:
            # The luck is a hash, so two workers that meet a new reader at once give them the same variant.
            index = headlines.draw(shares, fingerprint([*key, cohort])[0] % 2**53 / 2**53)
            given = self._assigned[key] = Assignment(*key, ids[index], shares[index], cohort)
            new.append(given)
        return given.variant_id, given.propensity, ids.index(given.variant_id) + 1, given.cohort


def as_shown(story: ArticleVersion, variant_id: str | None) -> ArticleVersion:
    """Return a story with the title and the metadata of one of its variants."""
    return story if variant_id is None else _with_variant(story, variant_id)


@lru_cache(_CACHED_STORIES)
def _with_variant(story: ArticleVersion, variant_id: str) -> ArticleVersion:
    [variant] = (one for one in catalogue.variants_of(story.variants) if one.id == variant_id)
    metadata = msgspec.json.encode(msgspec.json.decode(story.metadata) | variant.metadata).decode()
    return story._replace(title=variant.title, metadata=metadata)


@lru_cache(_CACHED_STORIES)
def _distribution(stored: str | None, tested: VariantShares) -> tuple[list[str], list[float], int]:
    """Return the ids of a story's variants, the share of each, and the cohort of those who get one now."""
    ids = [one.id for one in catalogue.variants_of(stored)]
    shares = headlines.with_newcomers(ids, dict(zip(tested.ids, tested.shares, strict=True)))
    # Cohorts sort by stage, and a change of variants begins a new one within a stage.
    return ids, shares, headlines.stage(tested.impressions) * 2**20 + fingerprint(sorted(ids))[0] % 2**20
