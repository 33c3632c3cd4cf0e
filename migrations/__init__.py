"""Defines the schema, as Alembic migrations. Opening a database runs them."""
