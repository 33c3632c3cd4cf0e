"""Holds all the SQL. `recommender.migrations` creates the schema, and `tables` describes it for SQLAlchemy Core."""
