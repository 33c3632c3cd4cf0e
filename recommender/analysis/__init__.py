"""From the log to answers for analysts."""
