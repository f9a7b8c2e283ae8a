"""Everything that uses the event topics: the codec, the Faust worker and the sink."""
