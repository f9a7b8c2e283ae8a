-- The days on which samples can stand for some time, counted from 1970. The signature changes with the day's files.
-- Uses: gpu_sample_files
SELECT day, bit_xor(hash(name, size)) AS signature
FROM (
    SELECT name, size, unnest(range((first - $pause_millis) // 86400000, (last + $pause_millis) // 86400000 + 1)) AS day
    FROM (
        SELECT *, try_cast(split_part(name, '-', 2) AS BIGINT) AS first, try_cast(split_part(name, '-', 3) AS BIGINT) AS last
        FROM gpu_sample_files
    )
)
GROUP BY day
