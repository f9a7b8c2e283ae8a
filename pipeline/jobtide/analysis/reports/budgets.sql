/* Budgets: what each account with those below it, or one user in it, has used since its budget began, as `report
   charges` counts it. The pace is the mean use per day in the 30 days before the lake's last update, taken for each
   cluster over the part of those days that the lake covers. runs_out_on is the day on which the
   budget was used up, or will be at that pace; it is null if that is after the budget's end.
   By day or month, `used` is the use in that period, and the other figures are those at its end. */
WITH $lines, budgets AS (
    FROM $budgets
), uses AS (
    SELECT
        budget_number, lines.cluster, since, day, month, quarter, year, run_key, unpriced,
        if(is_money, charge, 0) AS money,
        CASE unit WHEN 'cpu_hours' THEN cpu_hours WHEN 'gpu_hours' THEN gpu_hours WHEN 'billing_hours' THEN billing_hours END AS hours,
        if(is_money, unpriced, hours IS NULL) AS is_uncounted
    FROM lines
    JOIN $members ON member = lower(lines.account) AND coalesce(member_cluster = lines.cluster, true)
    JOIN budgets USING (budget_number)
    WHERE since >= begins_at AND until <= ends_at
        AND (user_names IS NULL OR list_contains(user_names, lower(lines.user_name)))
), days AS (
    SELECT
        budget_number, day, month, quarter, year, min(since) AS since,
        coalesce(sum(money), 0) AS money, coalesce(sum(hours), 0) AS hours,
        sum(coalesce(sum(money), 0)) OVER by_time + sum(coalesce(sum(hours), 0)) OVER by_time AS used_so_far,
        list(DISTINCT run_key) FILTER (is_uncounted) AS uncounted
    FROM uses
    GROUP BY budget_number, day, month, quarter, year
    WINDOW by_time AS (PARTITION BY budget_number ORDER BY day)
), paces AS (
    SELECT
        budget_number,
        sum((coalesce(money, 0) + coalesce(hours, 0))
            / nullif(epoch(least(watched_until, $now)) - epoch(greatest(watched_since, begins_at, $pace_since)), 0)) AS pace
    FROM uses
    JOIN $watched USING (cluster)
    JOIN budgets USING (budget_number)
    WHERE since >= $pace_since
    GROUP BY budget_number
), outlook AS (
    SELECT
        budget_number,
        epoch($now) + (budget - max(used_so_far)) / nullif(pace, 0) AS runs_out_at,
        coalesce(
            min(day) FILTER (used_so_far >= budget),
            if(runs_out_at < epoch(least(ends_at, TIMESTAMPTZ '2200-01-01')), strftime(timezone($tz, to_timestamp(runs_out_at)), '%Y-%m-%d'), NULL)
        ) AS runs_out_on
    FROM days
    JOIN budgets USING (budget_number)
    LEFT JOIN paces USING (budget_number)
    GROUP BY budget_number, budget, ends_at, pace
)
SELECT
    $first account, $user_column cluster, nullif(begins_at, '-infinity') AS since, nullif(ends_at, 'infinity') AS until, unit, budget,
    coalesce(sum(money) + sum(hours), 0) AS used,
    round(budget - coalesce(max(used_so_far), 0), 6) AS remaining,
    round(100 * coalesce(max(used_so_far), 0) / budget, 6) AS used_percent,
    runs_out_on,
    coalesce(list_unique(flatten(list(uncounted))), 0) AS uncounted_attempts,
    renews
FROM budgets
LEFT JOIN days USING (budget_number)
LEFT JOIN outlook USING (budget_number)
GROUP BY $first budget_number, account, user_name, cluster, begins_at, ends_at, unit, budget, runs_out_on, renews
HAVING $shown
ORDER BY $first used_percent DESC, account, budget_number
