"""One file a command: flags in, a library call, text out. Each imports late, to start quickly."""
