"""The containers that formats are stored in: delimited text, Parquet and Feather, and JSON."""
