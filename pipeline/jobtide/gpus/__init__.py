"""GPU samples in the lake: storing them, adding them up, and what they say about jobs. `telemetry` parses them."""
