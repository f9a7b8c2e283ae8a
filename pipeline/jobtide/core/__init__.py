"""The pure core: raw messages in, events out. It reads no clock, so a replay gives the same events."""
