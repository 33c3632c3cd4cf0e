"""What to bid for a click."""
