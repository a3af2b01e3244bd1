"""Text and pictures of what `analysis` found: sentences, tables, plots, LaTeX and the page."""
