"""Turns attributes into indicator features, and events into counts."""
