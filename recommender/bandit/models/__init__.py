"""Estimates click rates from counts. `docs/model.md` has the mathematics."""
