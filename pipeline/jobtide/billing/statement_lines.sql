-- The lines of a new statement. `fresh` has today's lines for its month, and for the earlier months that are closed.
WITH billed AS (
    -- An attempt that only a log had reported may have got its final key since.
    SELECT s.* REPLACE (coalesce(a.run_key, s.run_key) AS run_key)
    FROM statement_lines s
    LEFT JOIN former_keys a ON a.former_key = s.run_key
    WHERE period IN $earlier AND kind IN ('usage', 'adjustment')
), changes AS (
    SELECT
        period, account, run_key,
        arg_max(COLUMNS(['cluster', 'job_id', 'display_id', 'attempt', 'user_name', 'partition', 'rates', 'unpriced']), (sign, statement)),
        sum(sign * cpu_hours) AS cpu_hours, sum(sign * gpu_hours) AS gpu_hours, sum(sign * billing_hours) AS billing_hours,
        coalesce(sum(sign * exact_charge::HUGEINT), 0) AS exact_charge,
        coalesce(sum(exact_charge::HUGEINT) FILTER (sign < 0), 0) <> 0 AS was_billed,
        bool_or(sign > 0) AS is_due,
        arg_max(rates, statement) FILTER (sign < 0) AS billed_rates
    FROM (SELECT *, 1 AS sign FROM fresh WHERE period <> $month UNION ALL BY NAME SELECT *, -1 AS sign FROM billed)
    GROUP BY period, account, run_key
), moves AS (
    SELECT
        *,
        max(account) FILTER (is_due) OVER attempts AS due_from,
        max(account) FILTER (was_billed) OVER attempts AS billed_to,
        bool_or(was_billed) OVER attempts AS is_known
    FROM changes
    WINDOW attempts AS (PARTITION BY period, run_key)
    -- A rate may have matched on a name that has since been erased.
    QUALIFY exact_charge <> 0 AND (period || '/' || user_name IN $final) IS NOT true
), adjustments AS (
    -- Retention removes an attempt's oldest events first. Without its first, the lake may know less than the statement did.
    SELECT *, coalesce(before, 0) + sum(exact_charge) OVER (
        PARTITION BY period, account ORDER BY user_name, run_key ROWS UNBOUNDED PRECEDING
    ) AS total
    FROM moves
    LEFT JOIN (
        SELECT period AS billed_period, account AS billed_account, sum(exact_charge::HUGEINT) AS before FROM billed GROUP BY ALL
    ) ON billed_period = period AND billed_account IS NOT DISTINCT FROM account
    WHERE NOT is_known OR run_key IN (SELECT run_key FROM attempt_events SEMI JOIN jobs USING (run_key) WHERE type = 'job.seen')
        OR run_key IN (SELECT run_key FROM undone WHERE last_statement >= (SELECT max(statement) FROM statement_lines))
), all_lines AS (
    SELECT *, 'usage' AS kind FROM fresh WHERE period = $month
    UNION ALL BY NAME
    SELECT
        *,
        'adjustment' AS kind,
        $charge AS charge,
        'job ' || display_id || ': ' || CASE
            WHEN NOT is_known THEN 'not charged before'
            WHEN NOT was_billed THEN 'moved from ' || coalesce(billed_to, 'no account')
            WHEN NOT is_due AND due_from IS NOT NULL THEN 'moved to ' || due_from
            WHEN NOT is_due THEN 'it did not run in this month'
            WHEN rates <> billed_rates THEN 'now priced by ' || array_to_string(rates, ', ')
            WHEN abs(cpu_hours) > 1e-9 OR abs(gpu_hours) > 1e-9 THEN 'its hours changed'
            ELSE 'its resources or their prices changed'
        END AS note
    FROM adjustments
    UNION ALL BY NAME FROM ($entries)
)
SELECT $columns
FROM (SELECT * EXCLUDE (statement), $month AS statement FROM all_lines)
ORDER BY account, kind DESC, period, user_name, run_key
