"""Writes and reads the log of impressions and their outcomes."""
