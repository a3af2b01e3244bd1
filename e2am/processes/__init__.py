"""Worker processes, and the turns that they take."""
