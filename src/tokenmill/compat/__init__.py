"""Other programs' names and array shapes, for the scripts and configs written against them. See docs/migration.md."""
