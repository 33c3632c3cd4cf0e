"""From the log to a new model version."""
