"""Moves old days of the log to Parquet files, and reads them there."""
