-- A host's name in lower case, without its domain and port, as the table `gpu_samples` has it.
-- Parameters: name
regexp_extract(lower(name), '^(?:(\d+(?:\.\d+){3}|\[.*\])(?::\d+)?$|([^.:]*))', 0).regexp_replace(':\d+$', '')
