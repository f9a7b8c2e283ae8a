/* Energy: each attempt's figure from accounting, spread evenly over its run, or else that of its GPUs' samples. Never both.
   A node's meter counts in full for every job on it, so jobs that shared a node divide their figures by their CPUs,
   and a job's samples do not count while a neighbour's meter includes them.
   kwh is what was measured; cost and co2e_kg are for kwh times the site's pue. covered_share is of all the run time. */
WITH periods AS (
    FROM $periods
), runs AS (
    SELECT timed_runs.*, periods.*, $factor_number AS factor_number
    FROM timed_runs
    JOIN periods ON meets(started_at, counted_until, since, until)
    WHERE $jobs AND meets(started_at, counted_until, $since, $until) AND may_reach(ended_at, $since)
), metered AS (
    -- A filter on jobs must not hide a neighbour's meter.
    SELECT cluster, min(started_at) AS first, max(counted_until) AS last
    FROM (
        SELECT timed_runs.*, $factor_number AS factor_number
        FROM timed_runs JOIN periods ON meets(started_at, counted_until, since, until)
        WHERE $cluster AND energy_joules > 0 AND may_reach(ended_at, $since)
    )
    WHERE $by_node GROUP BY cluster
), placed AS MATERIALIZED (
    SELECT cluster, run_key, started_at, counted_until, coalesce(cpus, 1) / len(nodes) AS weight, unnest(nodes) AS node,
        coalesce(energy_joules > 0, false)::INTEGER AS has_meter
    FROM timed_runs JOIN metered USING (cluster)
    WHERE started_at < last AND counted_until > greatest(first, started_at) AND cpus IS DISTINCT FROM 0
), loads AS (
    SELECT
        cluster, node, moment, sum(sum(change)) OVER by_time AS load, sum(sum(sign(change))) OVER by_time AS jobs,
        sum(sum(sign(change) * has_meter)) OVER by_time AS meters,
        epoch(lead(moment) OVER by_time - moment) AS lasts
    FROM (SELECT cluster, node, has_meter, unnest([started_at, counted_until]) AS moment, unnest([weight, -weight]) AS change FROM placed)
    GROUP BY cluster, node, moment
    WINDOW by_time AS (PARTITION BY cluster, node ORDER BY moment)
), clocks AS MATERIALIZED (
    -- The seconds of the node that a weight of 1 has had so far.
    SELECT
        cluster, node, moment, coalesce(sum(lasts / load) FILTER (jobs > 0) OVER earlier, 0) AS reading,
        coalesce(sum(lasts) FILTER (meters > 0) OVER earlier, 0) AS metered_seconds, (meters > 0)::INTEGER AS is_metered
    FROM loads WINDOW earlier AS (PARTITION BY cluster, node ORDER BY moment ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), parts AS (
    SELECT run_key, round(avg(weight * (b.reading - a.reading) / epoch(counted_until - started_at)), 6) AS own_part
    FROM placed p
    JOIN clocks a ON (a.cluster, a.node, a.moment) = (p.cluster, p.node, started_at)
    JOIN clocks b ON (b.cluster, b.node, b.moment) = (p.cluster, p.node, counted_until)
    GROUP BY run_key
), beside_meters AS (
    SELECT
        run_key, since,
        avg((
            b.metered_seconds + b.is_metered * epoch(last - b.moment) - a.metered_seconds - a.is_metered * epoch(first - a.moment)
        ) / nullif(epoch(last - first), 0)) AS metered_share
    FROM (
        SELECT *, greatest(started_at, since) AS first, least(counted_until, until) AS last
        FROM placed JOIN periods ON meets(started_at, counted_until, since, until) WHERE has_meter = 0
    ) p
    ASOF JOIN clocks a ON a.cluster = p.cluster AND a.node = p.node AND a.moment <= first
    ASOF JOIN clocks b ON b.cluster = p.cluster AND b.node = p.node AND b.moment <= last
    GROUP BY run_key, since
), sampled AS (
    SELECT
        run_key, since, sum(energy_joules) AS gpu_joules,
        sum(if(energy_joules IS NULL, 0, least(coalesce(nullif(sampled_hours, 0) * 3600, held), held))) / nullif(sum(held), 0) AS sampled_share
    FROM (SELECT *, seconds_within(allocated_at, counted_until, since, until) AS held FROM $held_gpus WHERE $jobs)
    GROUP BY run_key, since
), measured AS (
    SELECT
        *,
        nullif(energy_joules, 0) * coalesce(own_part, 1) * coalesce(inside / nullif(elapsed, 0), 1) / 3.6e6 AS of_accounting,
        nullif(round(1 - coalesce(metered_share, 0), 6), 0) AS unmetered,
        if(of_accounting IS NULL, unmetered * gpu_joules / 3.6e6, NULL) AS of_samples,
        coalesce(of_accounting, of_samples) AS own_kwh
    FROM with_run_time('runs')
    LEFT JOIN parts USING (run_key)
    LEFT JOIN beside_meters USING (run_key, since)
    LEFT JOIN sampled USING (run_key, since)
    LEFT JOIN $factors USING (factor_number)
)
SELECT
    $by,
    count(DISTINCT run_key) AS attempts,
    sum(own_kwh) AS kwh,
    $cost AS energy_cost,
    sum(own_kwh * pue * co2e_kg_per_kwh) AS co2e_kg,
    sum(inside * if(of_accounting IS NULL, coalesce(unmetered * sampled_share, 0), 1)) / nullif(sum(inside), 0) AS covered_share,
    sum(of_accounting) AS accounting_kwh,
    sum(of_samples) AS gpu_kwh,
    {
        divided: count(DISTINCT run_key) FILTER (own_part < 1 AND of_accounting IS NOT NULL),
        energy_cost: count(DISTINCT run_key) FILTER (own_kwh IS NOT NULL AND price_per_kwh IS NULL),
        co2e_kg: count(DISTINCT run_key) FILTER (own_kwh IS NOT NULL AND co2e_kg_per_kwh IS NULL)
    } AS notes
FROM measured$tree
GROUP BY $by
ORDER BY $first kwh DESC NULLS LAST, $by
