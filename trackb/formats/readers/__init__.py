"""One module for each format. To add one, write its `read` and list it in `trackb.formats.opening`."""
