-- The newest update from any of the named sources. `by_source` lists each source with its last_at.
-- Parameters: names, by_source
list_max([each.last_at FOR each IN by_source IF list_contains(names, each.source)])
