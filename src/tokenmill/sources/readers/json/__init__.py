"""JSON: one record on each line, or one array of records."""
