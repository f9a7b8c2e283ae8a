"""One folder for each scheduler. `folders` lists them, and `registry` imports their parsers."""
