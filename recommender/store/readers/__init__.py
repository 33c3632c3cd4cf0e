"""Stores what each reader has read and ignored, and reads it for serving and for learning."""
