"""From records to typed findings: `cohorts` sorts the runs, and `study` compares them."""
