"""Provides connections, transactions and locks, on SQLite and on PostgreSQL."""
