"""What all formats share: framing, time zones, limits and the observations that parsers return."""
