"""The MAX78000's `networks`, made of `layer`s that follow the chip's `arithmetic`."""
