"""Decide which job runs when. Each run is recorded in the `job_runs` view."""
