"""`e2am compare`: other people's commands, metered as they are."""
