"""Every line of SQL. The schema is in `recommender.migrations`."""
