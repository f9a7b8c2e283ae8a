-- The last three parts of a file's path, which stay the same when the lake is moved.
-- Parameters: path
regexp_extract(path, '[^/]*/[^/]*/[^/]*$')
