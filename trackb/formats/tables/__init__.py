"""Tables with a header, whose columns are found by their names."""
