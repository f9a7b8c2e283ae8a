, history AS MATERIALIZED (
    -- Advice is for the future, so it rests on all runs since the period began, also those that still go on.
    SELECT
        $by, scheduler, state, counted_until AS ended_at, cpus, memory_bytes, time_limit_seconds, cpu_seconds, seconds AS run_seconds,
        (cluster, coalesce(array_job_id, job_id)) AS submission, coalesce(len(nodes), 1) AS node_count,
        dense_rank() OVER (ORDER BY $by) AS number,
        cume_dist() OVER (PARTITION BY $by ORDER BY counted_until, run_key) > 2 / 3 AS is_later,
        state = 'COMPLETED' AS is_whole,
        -- Usage is sampled, so a short run's says little.
        if(seconds >= 120, cpu_seconds / seconds, NULL) AS busy_cpus,
        if(seconds >= 120, nullif(peak_memory_bytes, 0), NULL) AS sampled_peak,
        greatest(peak_memory_bytes, max_rss_bytes) AS known_peak,
        max_rss_bytes > 0 AND peak_memory_bytes IS NULL AS hides_peak, hides_peak OR peak_memory_bytes > 1.1 * max_rss_bytes AS has_tasks
    FROM (
        SELECT *, coalesce(run_seconds, epoch(counted_until - started_at) - coalesce(suspended_seconds, 0)) AS seconds
        FROM timed_runs
        WHERE $jobs AND counted_until >= $since AND may_reach(ended_at, $since)
            AND hash($by) IN (  -- most names have fewer runs, and could get no advice
                SELECT hash($by) FROM jobs WHERE may_reach(ended_at, $since) GROUP BY ALL HAVING count(*) >= 10
            )
    )
    WHERE seconds > 0
), needs AS (
    -- `need` is what a run has shown, and `cut_at` the limit that kept it from showing more.
    SELECT number, is_later, is_whole, ended_at, submission, unnest([
        {resource: 'cpus', asked: cpus, need: busy_cpus, is_reliable: true, cut_at: NULL::BIGINT},
        {resource: 'memory', asked: memory_bytes, need: known_peak, is_reliable: sampled_peak IS NOT NULL, cut_at: CASE WHEN state = 'OUT_OF_MEMORY' OR hides_peak THEN coalesce(memory_bytes, 1::BIGINT << 60) END},
        {resource: 'time', asked: time_limit_seconds, need: run_seconds, is_reliable: true, cut_at: if(state = 'TIMEOUT', run_seconds, NULL)}
    ], recursive := true)
    FROM history
), steady AS (
    -- The trial sees only the earlier runs.
    SELECT
        number, is_trial, resource, max(need) AS most, max(asked) AS most_asked,
        -- About one further run in a thousand exceeds this, if needs are log-normal.
        least(exp(avg(log_need) + (3 + 12 / count(log_need)) * stddev_samp(log_need)), 4 * most) AS unlikely
    FROM (SELECT *, is_whole AND is_reliable AND need IS NOT NULL AS counts, if(counts, ln(greatest(need, 0.01)), NULL) AS log_need FROM needs)
    JOIN (VALUES (false), (true)) passes (is_trial) ON NOT (is_trial AND is_later)
    GROUP BY ALL
    HAVING countif(counts) >= greatest(10, 0.8 * countif(is_whole)) AND count(DISTINCT submission) FILTER (counts) >= 3
        AND most <= greatest(2 * median(need) FILTER (counts), CASE resource WHEN 'cpus' THEN 1 WHEN 'time' THEN 300 ELSE 2 ** 28 END)
        AND coalesce(max(cut_at), 0) < max(need) FILTER (counts)
        -- A need that grows will outgrow the margin.
        AND NOT (most > 1.1 * median(need) FILTER (counts) AND coalesce(nullif(corr(need, epoch(ended_at)) FILTER (counts), 'nan'), 0) > 0.5)
), sizes AS (
    SELECT
        number, is_trial,
        max(least(greatest(ceil(round(1.25 * most, 2)), 1), most_asked)) FILTER (resource = 'cpus') AS fewer_cpus,
        max(least(ceil(greatest(1.25 * most, unlikely, 1) / step) * step, most_asked)) FILTER (resource = 'memory' AND most <= coalesce(most_asked, most)) AS less_memory,
        max(greatest(1.5 * most, unlikely)) FILTER (resource = 'time') AS usual_time,
        max(unlikely) FILTER (resource = 'time') AS unlikely_time
    FROM (SELECT *, if(most < 2 ** 31, 2 ** 28, 2 ** 30) AS step FROM steady)
    GROUP BY ALL
), bounded AS (
    SELECT
        sizes.*, min(scheduler) AS scheduler, arg_max(cpus, ended_at) AS asked_cpus, arg_max(memory_bytes, ended_at) AS asked_memory,
        arg_max(time_limit_seconds, ended_at) AS asked_time, max(time_limit_seconds) AS longest_limit,
        max(memory_bytes) AS largest_memory, bool_or(has_tasks) AS has_tasks, sum(cpu_seconds) / sum(run_seconds) FILTER (cpu_seconds IS NOT NULL) AS mean_cpus,
        -- On fewer CPUs, a run takes at most its own time and its CPU time divided among them.
        max(run_seconds + cpu_seconds / fewer_cpus) FILTER (cpus > fewer_cpus) AS slowed_time,
        slowed_time / max(run_seconds) FILTER (cpus > fewer_cpus) AS slowdown,
        max(node_count) = 1 AS is_on_one_node
    FROM sizes JOIN history USING (number)
    WHERE NOT (is_trial AND is_later)
    GROUP BY ALL
    HAVING count(DISTINCT scheduler) = 1
), suggested AS MATERIALIZED (
    SELECT
        *,
        if(is_on_one_node AND (slowed_time IS NULL OR slowed_time <= coalesce(if(usual_time IS NULL, asked_time, longest_limit), 'inf'::DOUBLE)), fewer_cpus, NULL)::BIGINT AS new_cpus,
        if(is_on_one_node AND memory_flag IS NOT NULL, less_memory, NULL)::BIGINT AS new_memory,
        greatest(usual_time, if(new_cpus IS NULL, NULL, greatest(1.1 * slowed_time, slowdown * unlikely_time))) AS needed_time,
        if(needed_time < 4 * 3600, 900, 3600) AS step,
        if(usual_time IS NULL, NULL, least(ceil(needed_time / step) * step, longest_limit))::BIGINT AS new_time
    FROM bounded JOIN $flags USING (scheduler)
), tried AS (
    SELECT
        number, count(*) AS backtest_jobs,
        countif(
            (new_memory < coalesce(memory_bytes, 'inf'::DOUBLE) AND known_peak > new_memory)
            OR run_seconds + coalesce(if(cpus > new_cpus, cpu_seconds / new_cpus, 0), 0)
                > least(new_time, if(cpus > new_cpus, time_limit_seconds, NULL))
        )::BIGINT AS backtest_killed,
        sum(greatest(cpus * run_seconds - new_cpus * greatest(run_seconds, cpu_seconds / new_cpus), 0)) / 3600 AS backtest_saved_cpu_hours,
        sum(greatest(memory_bytes - new_memory, 0) / 2 ** 30 * run_seconds) / 3600 AS backtest_saved_gib_hours,
        sum(greatest(time_limit_seconds - new_time, 0)) / 3600 AS backtest_saved_limit_hours
    FROM history JOIN suggested USING (number)
    WHERE is_trial AND is_later AND is_whole AND coalesce(new_cpus, new_memory, new_time) IS NOT NULL
    GROUP BY number
), worded AS (
    SELECT
        *,
        coalesce(new_cpus <= 0.8 * asked_cpus, false) AS cuts_cpus,
        -- Memory may have been asked for by the CPU, so fewer CPUs need it stated.
        if(new_memory <= 0.8 * asked_memory OR cuts_cpus, ceil(coalesce(new_memory, largest_memory) / 2 ** 20)::BIGINT, NULL) AS mib,
        if(new_time <= 0.8 * asked_time OR (cuts_cpus AND new_time > asked_time), ceil(new_time / 60)::BIGINT, NULL) AS minutes,
        nullif(concat_ws(
            separator,
            format(if(has_tasks, total_cpus_flag, cpus_flag), if(cuts_cpus, new_cpus, NULL)),
            format(memory_flag, if(mib % 1024 = 0, mib // 1024 || 'G', mib || 'M')),
            format(time_flag, minutes // 60, minutes % 60, minutes * 60)
        ), '') AS flags
    FROM suggested WHERE NOT is_trial
), advice AS (
    FROM (SELECT DISTINCT $by, number FROM history) JOIN worded USING (number) LEFT JOIN tried USING (number)
)
