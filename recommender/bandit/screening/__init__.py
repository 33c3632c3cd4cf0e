"""Decides which impressions tell of readers' tastes: it bounds each reader, and finds robots and broken trackers."""
