"""From attributes to indicator features, and from events to counts."""
