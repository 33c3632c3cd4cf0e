"""The recommenders that `readers` compares with. Each is retrained every round on all that it has been told."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.preprocessing import normalize

# Reads are halved every so many hours, or divided by impressions plus so many. A drawn rate explores, as Thompson's.
POPULARITIES = (("rate", 300), ("rate", 30), ("drawn", 300), ("drawn", 60), ("halved", 6), ("halved", 48))
PENALTIES = (0.4, 0.1, 0.7, 0.9)  # a score is multiplied by this each time that the reader ignores the article
BLENDS = (0.3, 0.03, 0.1, 1, 3, 10)  # the weight of popularity, where the personal score has 1


class Known:
    """What a peer has seen of a site."""

    def __init__(self, site):
        self.published, self.hour = site.published, 0
        self.read, self.ignored = np.zeros(site.likes.shape, bool), np.zeros(site.likes.shape, np.int8)
        self.shown, self.reads = np.zeros(len(site.articles)), np.zeros((3, 0))

    def add(self, readers, articles, hours):
        self.read[readers, articles] = True
        self.reads = np.hstack([self.reads, [readers, articles, hours]])

    def matrix(self):
        ones = np.ones(self.reads.shape[1], np.float32)
        return sparse.csr_matrix((ones, self.reads[:2].astype(np.int32)), self.read.shape)

    def counts(self, half_life=np.inf):
        _, articles, hours = self.reads
        return np.bincount(articles.astype(int), 0.5 ** ((self.hour - hours) / half_life), len(self.shown))


def scaled(scores):
    scores = np.maximum(scores, 0)
    return scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-9)


def best(scores, count):
    """The columns of each row's highest scores, the highest first."""
    columns = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    return np.take_along_axis(columns, np.argsort(-np.take_along_axis(scores, columns, 1), axis=1), 1)


class MostRead:
    """The other peers add a personal score to this one's. The first value of each option is where tuning starts."""

    GRID = (("popularity", POPULARITIES), ("penalty", PENALTIES))

    def __init__(self, site, seed, setting, known=None):
        self.site, self.setting, self.known = site, setting, known or Known(site)
        self.rng = np.random.default_rng(seed)

    def offer(self, turn):
        self.known.hour = turn.hour
        self.known.add(*turn.views)
        cells = np.ix_(turn.visitors, turn.live)
        unread = ~self.known.read[cells]
        scores = self.scores(turn, unread, self.known.ignored[cells]) * (1 + 1e-6 * self.rng.random(unread.shape))
        return turn.live[best(np.where(unread, scores, -1), turn.noticed.shape[1])]

    def hear(self, turn, slates, clicked):
        readers = np.broadcast_to(turn.visitors[:, None], slates.shape)
        self.known.add(readers[clicked], slates[clicked], np.full(clicked.sum(), turn.hour))
        self.known.ignored[readers[~clicked], slates[~clicked]] += 1
        np.add.at(self.known.shown, slates, 1)

    def scores(self, turn, unread, ignored):
        self.personal = self.likeness(turn) * unread
        blended = scaled(self.personal) + self.setting.get("blend", 1) * scaled(self.popularity(turn))
        return blended * (self.setting["penalty"] ** np.arange(ignored.max() + 1))[ignored]

    def popularity(self, turn):
        kind, size = self.setting["popularity"]
        if kind == "halved":
            return self.known.counts(size)[None, turn.live] + 0.1
        reads = self.known.counts()[None, turn.live] + 1
        if kind == "drawn":
            reads = self.rng.gamma(reads, size=(len(turn.visitors), len(turn.live)))
        return reads / (self.known.shown[turn.live] + size)

    def likeness(self, turn):
        return np.float32(0)


class Neighbours(MostRead):
    """Sums the cosines between an article's readers and those of each article that was read."""

    GRID = (("blend", BLENDS), ("shrinkage", (5, 0, 30)), ("power", (1, 0.5, 2)), *MostRead.GRID)

    def likeness(self, turn):
        reads, lengths = self.known.matrix(), np.sqrt(self.known.counts()).astype(np.float32)
        cosines = (reads.T.tocsr() @ reads[:, turn.live]).tocoo()
        cosines.data /= lengths[cosines.row] * lengths[turn.live[cosines.col]] + self.setting["shrinkage"]
        cosines.data **= self.setting["power"]
        return (reads[turn.visitors] @ cosines.tocsr()).toarray()


class Factors(MostRead):
    """`implicit`'s alternating least squares, which goes on from the last round's factors."""

    GRID = (
        ("blend", BLENDS),
        ("regularization", (30, 3, 100)),
        ("alpha", (10, 3, 30)),
        ("factors", (32, 8, 64)),
        *MostRead.GRID,
    )
    model = None

    def likeness(self, turn):
        if not (reads := self.known.matrix()).nnz:
            return np.float32(0)
        if self.model is None:
            options = {name: self.setting[name] for name in ("factors", "regularization", "alpha")}
            self.model = AlternatingLeastSquares(**options, iterations=15, num_threads=1, random_state=self.rng)
        else:
            self.model.iterations = 3
            for side in (self.model.user_factors, self.model.item_factors):  # or what was all zeros would stay so
                side += 0.01 * self.rng.random(side.shape, np.float32)
        self.model.fit(reads, show_progress=False)
        return self.model.user_factors[turn.visitors] @ self.model.item_factors[turn.live].T


class Words(MostRead):
    """Sums the TF-IDF cosines, over titles and attributes, between an article and each one that was read."""

    GRID = (("blend", BLENDS), ("least_articles", (2, 1, 5)), *MostRead.GRID)
    counts = None

    def likeness(self, turn):
        if self.counts is None:
            self.counts = CountVectorizer(analyzer=self.terms).fit_transform(self.site.articles)
        published = self.counts[self.known.published <= turn.hour]
        used = published.getnnz(axis=0) >= self.setting["least_articles"]
        vectors = TfidfTransformer(sublinear_tf=True).fit(published[:, used]).transform(self.counts[:, used])
        return (normalize(self.known.matrix()[turn.visitors] @ vectors) @ vectors[turn.live].T).toarray()

    @staticmethod
    def terms(article, words=CountVectorizer(stop_words="english").build_analyzer()):  # noqa: B008
        attributes = article["attributes"].items()
        return words(article["title"]) + [f"{name}={one}" for name, some in attributes for one in np.ravel(some)]


class Ranker(MostRead):
    """Boosted trees order a shortlist from the other peers, each at its best setting, and learn from their own slates.

    The peers' mean score serves until there are clicks to learn from. After that, its power `blend` is a factor.
    """

    GRID = (("blend", (0.5, 0, 2)), ("leaves", (4, 12)), ("penalty", (1, 0.5)))
    SHORTLIST, FIRST_CLICKS = 40, 50

    def __init__(self, site, seed, setting, parts):
        super().__init__(site, seed, setting)
        self.parts = [peer(site, seed, tuned, self.known) for peer, tuned in parts.items()]
        self.rows, self.clicks = [], []

    def scores(self, turn, unread, ignored):
        known, live = self.known, turn.live
        each = [scaled(part.scores(turn, unread, ignored) * unread) for part in self.parts]
        mean, reads = np.mean(each, axis=0), known.counts()[live]
        shortlist = best(mean + np.max(each, axis=0), min(self.SHORTLIST, len(live)))
        personal = [part.personal for part in self.parts if type(part) is not MostRead]
        rates = (reads + 1) / (known.shown[live] + 100)
        rising = [mean, *each, *personal, reads, known.counts(6)[live], rates, -ignored]
        free = [known.shown[live], turn.hour - known.published[live], known.read[turn.visitors].sum(axis=1)[:, None]]
        # The last feature is minus the position: as shown when learning, and the first when scoring.
        self.features = [np.broadcast_to(one, unread.shape) for one in (*free, *rising, 0)]
        if sum(map(np.sum, self.clicks)) < self.FIRST_CLICKS:
            return mean
        trees = HistGradientBoostingClassifier(
            max_iter=40,
            learning_rate=0.15,
            max_leaf_nodes=self.setting["leaves"],
            min_samples_leaf=50,
            l2_regularization=10,
            max_bins=63,
            monotonic_cst=[0] * len(free) + [1] * (len(rising) + 1),
            early_stopping=False,
            random_state=0,
        ).fit(np.vstack(self.rows), np.concatenate(self.clicks))
        scores = np.zeros(unread.shape)
        np.put_along_axis(scores, shortlist, trees.predict_proba(self.at(shortlist))[:, 1].reshape(shortlist.shape), 1)
        return scores * mean ** self.setting["blend"] * float(self.setting["penalty"]) ** ignored

    def at(self, columns):
        return np.column_stack([np.take_along_axis(one, columns, 1).ravel() for one in self.features])

    def hear(self, turn, slates, clicked):
        rows = self.at(np.searchsorted(turn.live, slates))
        rows[:, -1] = -np.tile(np.arange(slates.shape[1]), len(slates))
        self.rows.append(rows)
        self.clicks.append(clicked.ravel())
        super().hear(turn, slates, clicked)
