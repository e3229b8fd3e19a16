"""Users' track files. A reader finds a grid of cells and says which are what; the result is a Document of boxes."""
