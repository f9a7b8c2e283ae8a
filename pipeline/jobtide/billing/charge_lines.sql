runs AS (
    SELECT
        cluster, run_key, job_id, display_id, attempt, user_name, account, partition, qos, wckey, state, inferred, outcome,
        cpus, gpus, billing, memory_bytes, nullif(len(nodes), 0) AS node_count,
        started_at, counted_until, run_seconds, suspended_seconds, periods.*,
        $rate_number AS rate_number
    FROM timed_runs
    JOIN $periods ON meets(started_at, counted_until, since, until)
    WHERE $jobs AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), gpu_prices AS (
    FROM $gpu_prices
), held AS (
    SELECT
        run_key, since,
        sum(milliseconds) AS gpu_milliseconds,
        sum(milliseconds * coalesce(own.price, other.price)) AS gpu_charge,
        bool_or(kinds.kind IS NULL) AS has_untyped_gpus,
        bool_or(coalesce(own.price, other.price) IS NULL) AS lacks_gpu_price
    FROM (
        SELECT
            run_key, since, rate_number, lower(gres_type) AS kind,
            sum(round(1000 * seconds_within(allocated_at, g.counted_until, since, until))::BIGINT) AS milliseconds
        FROM gpu_spans_within($since, $until) g
        JOIN runs USING (run_key)
        GROUP BY ALL
    ) kinds
    LEFT JOIN gpu_prices own USING (rate_number, kind)
    LEFT JOIN (FROM gpu_prices WHERE kind = '*') other ON other.rate_number = kinds.rate_number
    GROUP BY run_key, since
), priced AS (
    SELECT
        *,
        round(1000 * seconds)::HUGEINT AS milliseconds,
        cpus * seconds / 3600 AS cpu_hours,
        billing * seconds / 3600 AS billing_hours,
        coalesce(gpu_milliseconds / 3600000, if(gpus = 0, 0, NULL)) AS gpu_hours,
        rate IS NULL
            OR (cpu_hour > 0 AND cpus IS NULL) OR (billing_hour > 0 AND billing IS NULL)
            OR (gib_hour > 0 AND memory_bytes IS NULL) OR (node_hour > 0 AND node_count IS NULL)
            OR (charges_gpus AND gpu_hours IS NULL) OR (has_gpu_prices AND coalesce(lacks_gpu_price, false)) AS unpriced,
        coalesce(gpu_charge, 0)
            + milliseconds * (cpu_hour * coalesce(cpus, 0) + billing_hour * coalesce(billing, 0) + node_hour * coalesce(node_count, 0))
            + ((milliseconds * gib_hour * (coalesce(memory_bytes, 0) // 1024)) >> 20) AS known_charge,  -- dividing a HUGEINT is slow
        if(unpriced, nullif(known_charge, 0), known_charge) AS exact_charge
    FROM with_run_time('runs')
    LEFT JOIN $prices USING (rate_number)
    LEFT JOIN held USING (run_key, since)
), lines AS (
    -- An account's total for a month is rounded once. Each line gets what it adds to the rounded running total.
    SELECT
        *,
        $charge AS charge
    FROM (
        SELECT *, sum(exact_charge) OVER (PARTITION BY account, month ORDER BY $order ROWS UNBOUNDED PRECEDING) AS total
        FROM $counted
    )
)
