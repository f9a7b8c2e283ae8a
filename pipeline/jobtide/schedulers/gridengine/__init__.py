"""Grid Engine: Sun's, Son of Grid Engine, and their relatives."""
