"""One folder for each scheduler. Each exports a descriptor, and `registry` lists them."""
