"""Finds the faults in anyone's ablation table.

`grid` turns a file into cells, `columns` says what they mean, `numbers` reads them, `rows` makes
rows of them, and `rules` examines those.
"""
