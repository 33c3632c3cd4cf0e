"""Reads article and log files with DuckDB, checks them whole before anything is stored, and writes exports."""
