"""Real clients on `--pg-listen`, compared with the same clients on one database that has all the rows."""
