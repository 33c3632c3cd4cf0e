"""The examples of the OpenAPI document. They can be sent to a live site in any order, and leave its data alone.

They name only things that begin with `example`, and their stories are not published until 2099. `static/docs.js`
makes those that a call needs, and replaces each word in capitals with a real id or token.
"""

from typing import Any

READER, STORY, PLACEMENT, CAMPAIGN = "example-reader", "example-story", "example", "example-campaign"
RETRACTED = "example-retraction"  # a blocked story cannot be pinned, so the block has a story of its own
URL, PUBLISHED = "https://news.example/cup-final", "2099-01-01T06:00:00Z"
IMPRESSION, BID, TOKEN = "NEW_IMPRESSION", "NEW_BID", "NEW_TOKEN"

_MODULES = [{"placement": "top", "count": 3}, {"placement": "more", "count": 6}]
_READING = {"impression_id": IMPRESSION, "name": "read_seconds", "value": 42}
_ARTICLES = [
    {"id": STORY, "title": "Cup final", "url": URL, "attributes": {"category": "sports"}, "published_at": PUBLISHED},
    {"id": RETRACTED, "title": "Cup final called off", "published_at": PUBLISHED},
]

BODIES: dict[str, dict[str, Any]] = {  # by the name of the body's type
    "Request": {"user_id": READER, "user": {"gender": "female", "age": 34}, "count": 3},
    "PageRequest": {"user_id": READER, "modules": _MODULES},
    "Requests": {"requests": [{"user_id": READER, "user": {"placement": "newsletter"}, "count": 5}]},
    "Click": {"impression_id": IMPRESSION},
    "Activations": {"impression_ids": [IMPRESSION]},
    "Rewarded": {"impression_id": IMPRESSION, "value": 0.5},
    "NamedOutcome": _READING,
    "Reads": {"reads": [{"user_id": READER, "article_id": STORY}]},
    "Articles": {"articles": _ARTICLES},
    "ArticleChange": {"title": "Cup final goes to penalties", "attributes": {"tier": "free"}},
    "Pinning": {"until": "2099-01-01T18:00:00Z", "position": 1, "placement": PLACEMENT},
    "CategoryCapping": {"slots": 2, "placement": PLACEMENT},
    "FrequencyCapping": {"times": 3, "hours": 24, "placement": PLACEMENT},
    "CampaignOptions": {"revenue": 2.5, "min_bid": 0.05, "max_bid": 2, "daily_budget": 500},
    "BidRequest": {"location": "leeds"},
    "Outcome": {"clicked": True, "revenue": 2.8},
    "ReaderRequest": {"token": TOKEN, "count": 3},
    "ReaderPage": {"token": TOKEN, "modules": _MODULES},
    "ReaderClick": {"token": TOKEN, "impression_id": IMPRESSION},
    "ReaderActivations": {"token": TOKEN, "impression_ids": [IMPRESSION]},
    "ReaderOutcome": {"token": TOKEN, **_READING},
    "ReaderReads": {"token": TOKEN, "reads": [{"article_id": STORY}]},
    "ReaderAddress": {"token": TOKEN, "url": URL},
    "Merge": {"into": READER},
}
IN_PATHS = {  # by how the path begins, up to its argument
    "/v1/articles/": STORY,
    "/v1/rules/pins/": STORY,
    "/v1/rules/blocks/": RETRACTED,
    "/v1/rules/category-caps/": "sports",
    "/v1/campaigns/": CAMPAIGN,
    "/v1/bids/": BID,
    "/v1/go/": IMPRESSION,
    "/v1/users/": "example-visitor",
}
IN_QUERIES = {"placement": PLACEMENT}
