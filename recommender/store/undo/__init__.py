"""Deletes what an import of a log added, from every place that it has reached."""
