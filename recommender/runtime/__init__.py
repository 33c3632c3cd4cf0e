"""Provide what every part needs from its process: time, logs, validation, threads and the disk."""
