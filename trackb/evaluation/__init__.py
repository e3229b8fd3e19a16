"""Statistics, tables and the report."""
