"""For whom a treatment works."""
