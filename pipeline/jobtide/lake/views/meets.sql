-- Whether [began, ended) meets [since, until). What took no time belongs to the period that holds its moment.
-- Parameters: began, ended, since, until
began < until AND (ended > since OR began >= since)
