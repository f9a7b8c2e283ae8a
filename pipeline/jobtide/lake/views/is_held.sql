-- Whether a GPU is still held at a moment at which its attempt is present.
-- Parameters: moment, released_at, ended_at, counted_until
coalesce(moment < released_at OR (ended_at IS NULL AND released_at >= counted_until), true)
