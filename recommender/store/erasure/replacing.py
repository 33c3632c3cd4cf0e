"""Replaces the shared rows that only erased readers had by rows that say nothing of theirs."""

import re
import secrets
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from recommender.bandit.features.attributes import (
    ARTICLE_COLUMNS,
    OFFERED_ID,
    VISITOR_COLUMNS,
    Attributes,
    Profile,
    column_values,
    fingerprint,
)
from recommender.bandit.features.pool import Where
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine import steps
from recommender.store.engine.database import Database
from recommender.store.erasure import from_tables, shared_rows, terms
from recommender.store.erasure.from_tables import References, Replaced
from recommender.store.erasure.id_set import IdSet
from recommender.store.erasure.shared_rows import ARTICLE_VERSION, ELIGIBLE_SET, KINDS, PROFILE
from recommender.store.erasure.terms import Term
from recommender.store.log import impression_log
from recommender.store.log.impression_log import EligibleSet

_STAND_IN = re.compile("erased-[0-9a-f]{16}")


@dataclass(frozen=True)
class Replacements:
    """Says which rows have been stored in place of which, and which are needed once impressions point at them."""

    ids: Replaced
    used: dict[str, IdSet]
    unlisted: list[int]  # versions that an import made for article ids that nobody has now


def store(database: Database, references: References) -> Replacements:
    """Store a replacement for each row that only erased readers point at, unless it says nothing of theirs."""
    kept = references.others
    theirs = {
        kind: dict(shared_rows.read(database, kind, kept[kind].others(references.erased[kind].array())))
        for kind in KINDS
    }
    # An article that was not inline is the site's, whoever saw it.
    inline = {key: one for key, one in theirs[ARTICLE_VERSION].items() if OFFERED_ID in _attributes(one)}
    kept[ARTICLE_VERSION].add(list(theirs[ARTICLE_VERSION].keys() - inline.keys()))
    theirs[ARTICLE_VERSION] = inline
    stored = shared_rows.ids(database, ARTICLE_VERSION, f"status = '{catalogue.UNLISTED}'")
    unlisted = kept[ARTICLE_VERSION].others(stored)
    names = {key: one.article_id for key, one in shared_rows.read(database, ARTICLE_VERSION, unlisted)}

    def vouching(kind: str) -> np.ndarray:
        if kind == ARTICLE_VERSION:
            kept[kind].add(shared_rows.ids(database, kind, f"status IN ('{catalogue.LISTED}', '{catalogue.RETIRED}')"))
        return kept[kind].array()

    sent = (term for kind, rows in theirs.items() for row in rows.values() for term in KINDS[kind].terms(row))
    redactor = _Redactor(shared_rows.absent(database, chain(sent, map(terms.article_id, names.values())), vouching))
    articles = {key: redactor.article(key, one) for key, one in inline.items()}
    new: dict[str, dict[int, tuple[int, Any]]] = {
        PROFILE: {key: redactor.profile(one) for key, one in theirs[PROFILE].items()},
        ARTICLE_VERSION: articles,
        ELIGIBLE_SET: {key: redactor.eligible_set(one, articles) for key, one in theirs[ELIGIBLE_SET].items()},
    }
    for kind, rows in new.items():
        _add(database, kind, [row for key, row in rows.items() if row[0] != key])
        kept[kind].add([number for number, _ in rows.values()])
    renamed = {key: redactor.stand_ins[name] for key, name in names.items() if name in redactor.stand_ins}
    from_tables.copy_unlisted(database, renamed)
    ids = {kind: {old: key for old, (key, _) in rows.items() if key != old} for kind, rows in new.items()}
    return Replacements(ids, kept, [key for key, name in names.items() if redactor.is_private(name)])


class _Redactor:
    """Makes rows without the private terms, each with its id."""

    def __init__(self, private: set[Term]) -> None:
        self._private = private
        # Articles stay distinct, so that a logged propensity still fits the set that it was chosen from.
        self.stand_ins = defaultdict[str, str](lambda: f"erased-{secrets.token_hex(8)}")

    def is_private(self, article_id: str) -> bool:
        return terms.article_id(article_id) in self._private and not _STAND_IN.fullmatch(article_id)

    def profile(self, attributes: Attributes) -> tuple[int, Profile]:
        """Keep at most the views' columns, since a rare combination of common values can tell who it was."""
        kept = self._shared(terms.VISITOR, {name: attributes[name] for name in VISITOR_COLUMNS if name in attributes})
        key, text = fingerprint(kept)
        return key, Profile(key, text, kept)

    def article(self, number: int, version: ArticleVersion) -> tuple[int, ArticleVersion]:
        name = self._article_id(version.article_id)
        attributes = self._shared(terms.ARTICLE, _attributes(version)) | {OFFERED_ID: name}
        private = [one for one in terms.ARTICLE_FIELDS if terms.article_field(version, one) in self._private]
        fields: dict[str, Any] = {one: ArticleVersion._field_defaults[one] for one in private}
        fields |= zip(ARTICLE_COLUMNS, column_values(attributes, ARTICLE_COLUMNS), strict=True)
        plain = version._replace(article_id=name, attributes=fingerprint(attributes)[1], **fields)
        return number if plain == version else catalogue.offered_number(plain), plain

    def eligible_set(self, eligible: EligibleSet, articles: dict[int, tuple[int, ArticleVersion]]) -> tuple[int, str]:
        """Drop the values that no article has, which allowed nothing, and what the reader had read."""
        inline = eligible.offered and [articles[one][0] if one in articles else one for one in eligible.offered]
        filters = {"where": self._filter(eligible.where), "where_not": self._filter(eligible.where_not)}
        candidates = eligible.candidates and [
            self._article_id(one) for one in eligible.candidates if one in self.stand_ins or not self.is_private(one)
        ]
        exclude = [self.stand_ins.get(one, one) for one in eligible.exclude] if inline else []
        pins = [(position, self.stand_ins.get(one, one) if inline else one) for position, one in eligible.pins]
        ids = {"candidates": candidates, "exclude": exclude, "pins": pins}
        return fingerprint(msgspec.structs.replace(eligible, offered=inline, **ids, **filters))

    def _filter(self, where: Where) -> Where:
        return {
            name: [one for one in values if (terms.ARTICLE, name, one) not in self._private]
            for name, values in where.items()
            if terms.attribute_name(terms.ARTICLE, name) not in self._private
        }

    def _article_id(self, name: str) -> str:
        return self.stand_ins[name] if self.is_private(name) else name

    def _shared(self, side: str, attributes: Attributes) -> Attributes:
        return {
            name: value
            for name, value in attributes.items()
            if self._private.isdisjoint(terms.of_attribute(side, name, value))
        }


def _attributes(version: ArticleVersion) -> Attributes:
    return msgspec.json.decode(version.attributes)


def _add(database: Database, kind: str, rows: list[tuple[int, Any]]) -> None:
    for start in range(0, len(rows), steps.WRITTEN):
        some = dict(rows[start : start + steps.WRITTEN])
        with steps.write(database) as session:
            session.lock("profiles")
            if kind == PROFILE:
                impression_log.add_profiles(session, some.values())
            elif kind == ELIGIBLE_SET:
                impression_log.add_eligible_sets(session, some)
            else:
                catalogue.add_offered(session, some)
