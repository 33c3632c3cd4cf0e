"""Makes Personalizer's calls to a service, without a server."""

from recommender.web.app import create_app

ACTIONS = [{"id": name, "features": [{"kind": name}]} for name in "cabd"]


def caller(service, client=None):
    client = client or create_app(service).test_client()
    headers = {"Ocp-Apim-Subscription-Key": service.keys.create("serve")}
    return lambda path, body=None, prefix="/v1.0", method="POST", **options: client.open(
        f"/personalizer{prefix}{path}", method=method, headers=headers, **(options or {"json": body})
    )
