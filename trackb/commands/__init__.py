"""One module a command. Each has `main(argv)` and imports heavy libraries only after parsing."""
