"""From records to a Hugging Face dataset.

`privacy` cleans the records, `dataset` merges them and writes the files, `card` writes the README,
`upload` talks to the Hub, and `export` is the command.
"""
