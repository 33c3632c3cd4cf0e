"""The dashboard in Firefox."""

import pytest
from marionette_driver import By

from tests.helpers import Server, eventually, sqlite_only
from tests.web.dashboard.visitor import SIGN_IN


@pytest.mark.slow
@sqlite_only
def test_back_shows_no_page_from_before_signing_out(firefox, url, service):
    def click(tag, text):
        firefox.find_element(By.XPATH, f"//{tag}[normalize-space() = '{text}']").click()

    def arrive(path):
        eventually(lambda: firefox.get_url() == address + path)

    with Server(url, None, "--no-jobs") as server:
        address = f"http://127.0.0.1:{server.port}"
        firefox.navigate(f"{address}/?hours=24")
        firefox.find_element(By.NAME, "key").send_keys(service.keys.create("admin"))
        click("button", "Sign in")
        arrive("/?hours=24")
        for name in ("Rules", "Health"):
            click("nav/a", name)
            arrive(f"/dashboard/{name.lower()}")
        click("button", "Sign out")
        arrive(SIGN_IN)
        for name in ("health", "rules"):
            firefox.go_back()
            arrive(f"{SIGN_IN}?next={name}")
            assert firefox.find_element(By.TAG_NAME, "h1").text == "Sign in"
