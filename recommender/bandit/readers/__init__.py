"""Measures how well each article matches what a reader has read and ignored."""
