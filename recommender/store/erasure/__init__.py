"""Erases people from the tables, the archive and the model versions."""
