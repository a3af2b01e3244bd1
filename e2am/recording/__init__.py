"""Writing a run's record, and the meter of users' code."""
