"""This package learns how much of each named outcome an article earns for each of its clicks."""
