"""Training a model. Start at `trainer`; `hooks` and `state` are what techniques build on."""
