"""Writes a whole database to one file, and loads it again."""
