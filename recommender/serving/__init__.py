"""From requests to committed answers."""
