"""What any part may need: errors, the console, typed settings, files and formatting."""

VERSION = "0.1.0"
