-- Whether [began, ended) overlaps [since, until). An interval of length zero belongs to the period that contains it.
-- Parameters: began, ended, since, until
began < until AND (ended > since OR began >= since)
