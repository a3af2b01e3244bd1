"""From records to conclusions. Nothing here imports torch.

`cohorts` sorts runs into sets that may be compared, and `study` compares them with `stats`.
`tables`, `plots` and `formats` show the outcome, and `report` is the command. `audit` examines
other people's tables.
"""
