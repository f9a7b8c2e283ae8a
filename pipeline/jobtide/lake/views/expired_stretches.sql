-- Uses: expired_use
-- An attempt that came back and expired again, perhaps under its final key, counts as it was removed last.
FROM expired_use
QUALIFY removal = max(removal) OVER (PARTITION BY key_digest) AND removal = max(removal) OVER (PARTITION BY start_digest)
