"""Azure Personalizer's calls. Its own OpenAPI files describe them, so ours does not."""

from recommender.web.personalizer import events, management
from recommender.web.routes import Route

ROUTES = [value for module in (events, management) for value in vars(module).values() if isinstance(value, Route)]
ROUTES += management.REFUSED
