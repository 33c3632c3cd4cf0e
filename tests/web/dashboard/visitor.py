import html
import re

from recommender.web.app import create_app
from recommender.web.dashboard.guard import PAGES

SIGN_IN, RULES = "/dashboard/sign-in", "/dashboard/rules"
PATHS = ["/", *(f"/dashboard/{name}" for name in PAGES if name != "overview")]


class Visitor:
    """Someone at the dashboard, who sends forms as a browser would."""

    def __init__(self, service, key=None):
        self.client = create_app(service).test_client()
        self.get = self.client.get
        if key:
            assert self.post(SIGN_IN, key=key).status_code == 303

    def token(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get(SIGN_IN, follow_redirects=True).text)[1]

    def post(self, path, headers=None, **form):
        return self.client.post(path, data=form if "csrf" in form else {"csrf": self.token(), **form}, headers=headers)

    def read(self, path, status=200):
        response = self.get(path)
        assert (response.status_code, response.mimetype) == (status, "text/html")
        return words(response)


def admin(service):
    return Visitor(service, service.keys.create("admin", "desk"))


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
