import time

import jwt

SECRET = "a secret of the tests, which is long enough for HS512 as well ...."


def token(sub="u", seconds=600, secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": sub, "exp": time.time() + seconds, **claims}
    sent = {name: value for name, value in claims.items() if value is not None}
    return jwt.encode(sent, jwt.Key.from_secret(secret, algorithm))
