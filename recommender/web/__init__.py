"""The HTTP interface. `app.create_app` builds it, and `server.serve` runs it."""
