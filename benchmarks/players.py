"""Other libraries' bandits play in the simulator here. Each is told an article's attributes, id and age."""

import warnings

import numpy as np
from bayesianbandits import BayesianGLM
from sklearn.feature_extraction import DictVectorizer
from vowpalwabbit import Workspace

from benchmarks.common import words

FEW_VALUES = 10


def described(pool):
    """Return each article's attributes, with its id and its age in steps of four hours."""
    parts = zip(pool.ids, pool.attributes, pool.age_seconds // 14_400, strict=True)
    return [{"id": name, "age": str(age), **attributes} for name, attributes, age in parts]


class VowpalWabbit:
    """This player is Vowpal Wabbit's contextual bandit. The setting is more of its command line."""

    def __init__(self, setting, site, ticks):
        self.workspace, self.rng = (
            Workspace(f"--cb_explore_adf --quadratic va -b 20 --quiet {setting}"),
            np.random.default_rng(0),
        )
        self.readers = [f"shared |v {words(profile)}" for profile in site.profiles()]

    def choose(self, tick, count):
        self.lines = [f"|a {words(article)}" for article in described(tick.pool)]
        known = {one: self.workspace.predict([self.readers[one], *self.lines]) for one in set(tick.profiles)}
        self.chances = np.array([known[one] for one in tick.profiles])
        return (np.log(self.chances + 1e-30) + self.rng.gumbel(size=self.chances.shape)).argmax(axis=1)[:, None]

    def learn(self, tick, columns, clicks):
        for profile, chances, (column,), (clicked,) in zip(tick.profiles, self.chances, columns, clicks, strict=True):
            lines = [
                f"0:{-int(clicked)}:{chances[column]} {line}" if index == column else line
                for index, line in enumerate(self.lines)
            ]
            self.workspace.learn([self.readers[profile], *lines])


class BayesianBandits:
    """This player is a logistic model with a full covariance, so only attributes of few values are crossed.

    Articles that never leave are crossed too. The setting is the prior's precision, and the quantile to rank by.
    """

    def __init__(self, setting, site, ticks):
        warnings.filterwarnings("ignore", "Posterior approximation did not converge")
        self.model, self.quantile = BayesianGLM(alpha=setting[0], link="logit", random_state=0), setting[1]
        articles = [article for tick in ticks for article in described(tick.pool)]
        few = _with_few_values(site.profiles())
        self.readers = [{name: str(profile[name]) for name in few} for profile in site.profiles()]
        lasting = ticks[0].pool.ids == ticks[-1].pool.ids
        self.crossed = ["id"] if lasting else [name for name in _with_few_values(articles) if name != "age"]
        self.columns = DictVectorizer(sparse=False).fit(row for tick in ticks for row in self._rows(tick)[0])

    def choose(self, tick, count):
        rows, reader = self._rows(tick)
        rows = self.columns.transform(rows)
        bounds = np.quantile(self.model.sample(rows, size=64), self.quantile, axis=0)
        columns = bounds.reshape(-1, len(tick.pool)).argmax(axis=1)[reader]
        self.shown = rows[reader * len(tick.pool) + columns]
        return columns[:, None]

    def learn(self, tick, columns, clicks):
        self.model.partial_fit(self.shown, clicks.ravel().astype(float))

    def _rows(self, tick):
        """Return a row for each distinct reader and each article, and which reader each request is from."""
        numbers = {}
        reader = [numbers.setdefault(tuple(self.readers[one].items()), len(numbers)) for one in tick.profiles]
        articles = described(tick.pool)
        rows = [
            {"constant": 1, **dict(values), **article}
            | {f"{name}*{other}": f"{value}*{article[other]}" for name, value in values for other in self.crossed}
            for values in numbers
            for article in articles
        ]
        return rows, np.array(reader)


def _with_few_values(records):
    return [name for name in records[0] if len({record[name] for record in records}) <= FEW_VALUES]
