"""Turns a policy's scores into slates with exact propensities."""
