"""What we believe about click rates. `docs/model.md` has the mathematics."""
