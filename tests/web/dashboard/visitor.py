import html
import re

from playwright.sync_api import expect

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


def sign_in(page, address, key):
    """Open an address in a browser, and sign in on the way to it."""
    page.goto(address)
    page.get_by_label("Admin key").fill(key)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def block(page, article):
    """Find an article on the editors' page, and block it."""
    page.get_by_role("navigation").get_by_role("link", name="Rules").click()
    page.get_by_role("searchbox").fill(article)
    page.get_by_role("searchbox").press("Enter")
    page.get_by_role("button", name=re.compile(rf"^Block .*\b{article}\b")).click()
    expect(page.get_by_role("status")).to_contain_text("is blocked")
