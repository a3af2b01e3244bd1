"""From records to conclusions: `cohorts` sorts the runs, `study` compares them, the rest shows."""
