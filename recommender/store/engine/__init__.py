"""Connections, transactions and locks, on SQLite and on PostgreSQL."""
