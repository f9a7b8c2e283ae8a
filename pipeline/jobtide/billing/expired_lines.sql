-- What retention has removed, in the form of `priced`. A stretch that a period cuts is spread evenly over its time.
WITH newest AS (
    SELECT *, NULL::VARCHAR AS partition FROM expired_stretches
), back AS (
    -- An ingest or a replay may have brought an attempt back.
    SELECT $digests FROM timed_runs WHERE started_at <= (SELECT max(ended_at) FROM expired_use)
), cut AS (
    SELECT
        *,
        greatest(epoch_ms(ended_at) - epoch_ms(began_at), 1) AS whole,
        if(ended_at > began_at, epoch_ms(least(ended_at, until)) - epoch_ms(greatest(began_at, since)), 1) AS part
    FROM newest
    ANTI JOIN back USING (key_digest)
    ANTI JOIN back also_back USING (start_digest)
    JOIN $periods ON meets(began_at, ended_at, since, until)
    WHERE $jobs
)
SELECT
    cluster, account, user_name, key_digest AS run_key, since, until, day, month, quarter, year, unpriced,
    COLUMNS(['cpu_hours', 'gpu_hours', 'billing_hours']) * (part / whole),
    exact_charge::HUGEINT // whole * part + exact_charge::HUGEINT % whole * part // whole AS exact_charge
FROM cut
