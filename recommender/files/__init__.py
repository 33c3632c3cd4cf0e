"""Article and log files, read with DuckDB and checked whole before anything is stored."""
