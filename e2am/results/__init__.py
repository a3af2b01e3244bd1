"""What runs leave behind: `record` (the schema), `store` (the folder), `table` (a row a run)."""
