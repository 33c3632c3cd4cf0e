"""The bandit itself, in numpy and scipy. It uses no web framework, SQL, clock or global random generator."""
