"""From a config to a stored run.

`job` gathers and checks what a run needs, `run` drives and meters it, and `loop` holds the steps.
`state` is what techniques see; `checkpoint`, `ledger`, `device` and `display` serve the run.
"""
