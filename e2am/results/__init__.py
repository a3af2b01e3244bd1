"""What runs leave behind. `builder` makes a `record`, which `store` keeps and `table` shows."""
