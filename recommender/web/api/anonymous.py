"""The route by which a page that no backend has written finds out which article it is."""

from msgspec import Struct

from recommender.records import Text
from recommender.web.reader_auth import Signed
from recommender.web.routes import Call, route


class ReaderAddress(Signed):
    """A browser asks which article has this URL."""

    url: Text


class ArticleAt(Struct):
    """This is the id of the article, or null if no listed article has that URL."""

    article_id: str | None


@route("POST", "/v1/reader/article", "reader")
def reader_article(call: Call, body: ReaderAddress) -> ArticleAt:
    """Find the article that has a page's URL

    The page can then report it as read, and ask for related articles. A fragment and `utm_` parameters are passed over.
    """
    call.readers.user_id(body)
    return ArticleAt(call.service.article_at(body.url))
