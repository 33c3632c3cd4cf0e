"""Runs the migrations on the connection of `store.engine.database`, inside its transaction and under its lock."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
