"""Callbacks for other frameworks' trainers. Each module imports its own framework alone."""
