"""Durably logged recommendations a second with reader tokens, beside the same requests with a key."""

import json
import secrets
import tempfile
from pathlib import Path

from benchmarks.common import RECOMMENDER, Archive, header, rate, row, server
from recommender.simulation import news
from recommender.web.tokens import Tokens

READERS = 50_000


def widget(arguments):
    header("Articles asked for", "With a key, a second", "With a token", "Ratio")
    secret = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as folder:
        archive, url, bodies = Archive(folder, 1000), f"sqlite:///{folder}/ours.db", Path(folder, "bodies")
        key, tokens, profiles = archive.state(url, 50_000), Tokens(secret), news.profile_attributes()
        readers = [{"user_id": f"w{n}", "user": profiles[one]} for n, one in enumerate(archive.sample(READERS)[0])]
        calls = [
            ("/v1/recommendations", key, readers),
            ("/v1/reader/recommendations", "-", [{"token": tokens.sign(**reader)} for reader in readers]),
        ]
        settings = {"DATABASE_URL": url, "TOKEN_SECRET": secret, "CORS_ORIGINS": '["https://news.example"]'}
        variables = {f"RECOMMENDER_{name}": value for name, value in settings.items()}
        for count in (1, 4):
            rates = []
            for path, credential, requests in calls:
                bodies.write_text("\n".join(json.dumps(one | {"count": count}) for one in requests))
                with server([*RECOMMENDER, "serve", "--no-jobs"], variables) as (port, _):
                    rates.append(rate(port, bodies, credential, path=path, script="bodies.lua"))
            row(count, *(f"{one:,.0f}" for one in rates), f"{rates[1] / rates[0]:.2f}")
