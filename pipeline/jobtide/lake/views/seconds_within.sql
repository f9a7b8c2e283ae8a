-- The seconds of [began, ended) that lie in [since, until). The check is needed as least and greatest skip nulls.
-- Parameters: began, ended, since, until
CASE
    WHEN began IS NULL OR ended IS NULL THEN NULL
    WHEN least(ended, until) <= greatest(began, since) THEN 0
    ELSE (epoch_ms(least(ended, until)) - epoch_ms(greatest(began, since))) / 1000
END
