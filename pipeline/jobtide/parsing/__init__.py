"""What all parsers share: framing, time zones and input limits."""
