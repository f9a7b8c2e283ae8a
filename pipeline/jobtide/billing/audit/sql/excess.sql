-- The places that were too full. Clocks differ, so a place counts only if it stays so when each attempt is cut short.
CREATE OR REPLACE TEMP TABLE audited_suspects AS
WITH changes AS (
    SELECT place, began AS moment, load FROM audited_holdings
    UNION ALL SELECT place, ended - $slack, -load FROM audited_holdings
    ORDER BY place, moment, load
), levels AS (
    -- Each place ends empty, so one running sum serves for all. With PARTITION BY it takes ten times as long.
    SELECT place, sum(load) OVER (ROWS UNBOUNDED PRECEDING) AS level FROM changes
)
FROM audited_holdings WHERE place IN (SELECT place FROM levels WHERE level > $full);

CREATE OR REPLACE TEMP TABLE audited_excess AS
WITH changes AS (
    SELECT place, moment, sum(sign * load) AS load, sum(sign * quantity) AS quantity
    FROM (
        SELECT *, began AS moment, 1 AS sign FROM audited_suspects UNION ALL SELECT *, ended, -1 FROM audited_suspects
    )
    GROUP BY ALL
), levels AS (
    SELECT
        place, moment AS began, lead(moment) OVER by_time AS ended,
        sum(load) OVER by_time AS load, sum(quantity) OVER by_time AS quantity
    FROM changes
    WINDOW by_time AS (PARTITION BY place ORDER BY moment)
), too_full AS MATERIALIZED (
    SELECT
        place, min(began) AS began, max(ended) AS ended, max(quantity) AS peak,
        sum(round(quantity * (1 - $full / load)) * audited_seconds(began, ended)) AS surplus
    FROM (SELECT *, countif(load <= $full) OVER (PARTITION BY place ORDER BY began) AS spell FROM levels)
    WHERE load > $full
    GROUP BY place, spell
    HAVING max(ended) - min(began) > $slack AND audited_seconds(min(began), max(ended)) > 0
), lenders AS MATERIALIZED (
    FROM audited_suspects WHERE copy_of IS NOT NULL AND lent_seconds > 0
), stretches AS (
    -- Spells that have a lender in common must share its suspended time.
    SELECT *, countif(is_first) OVER (PARTITION BY place ORDER BY began) AS stretch
    FROM (
        SELECT *, coalesce(began >= max(ended) OVER earlier, true) AS is_first
        FROM (SELECT place, began, ended, lent_seconds FROM lenders UNION ALL SELECT place, began, ended, NULL FROM too_full)
        WINDOW earlier AS (PARTITION BY place ORDER BY began, ended ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
    )
), allowances AS (
    SELECT
        place, began, ended,
        sum(coalesce(lent_seconds, $slack)) OVER whole / sum(ended - began) FILTER (lent_seconds IS NULL) OVER whole * (ended - began) - $slack AS allowed
    FROM stretches
    WINDOW whole AS (PARTITION BY place, stretch)
    QUALIFY lent_seconds IS NULL
), excuses AS (
    -- At each moment of a spell, one of its holders would have had to be suspended.
    SELECT s.place, s.began, copy_of, least(sum(lent_seconds), greatest(any_value(allowed), 0)) AS seconds
    FROM allowances s JOIN lenders h ON h.place = s.place AND h.began < s.ended AND h.ended > s.began
    GROUP BY ALL
), spells AS MATERIALIZED (
    FROM too_full WHERE place NOT IN (SELECT place FROM audited_suspects WHERE copy_of IS NOT NULL)
    UNION ALL
    SELECT place, began, ended, peak, surplus * (1 - seconds / (ended - began))
    FROM too_full s JOIN excuses USING (place, began)
    WHERE ended - began > seconds + $slack AND NOT EXISTS (  -- it is found without the suspended attempts too
        FROM too_full plain WHERE plain.place = copy_of AND plain.began < s.ended AND plain.ended > s.began
    )
), holders AS MATERIALIZED (
    SELECT h.*, display_id, coalesce(pool, cluster) AS cluster, if(is_gpu, 'GPUs', 'CPUs') AS resource
    FROM audited_suspects h
    ASOF JOIN spells s ON s.place = h.place AND s.began < h.ended - $slack
    JOIN audited USING (run)
    LEFT JOIN pools USING (cluster)
    WHERE s.ended > h.began
), places AS (
    SELECT place, resource, cluster, node, device, max(size) AS size, any_value(peak) AS peak
    FROM holders JOIN (SELECT place, max(peak) AS peak FROM spells GROUP BY place) USING (place)
    GROUP BY ALL
)
-- A row for each spell with what is at stake, and a row for each attempt that had a part in one.
SELECT
    places.*, display_id, began, ended,
    if(resource = 'CPUs', surplus, 0) AS cpu_seconds, if(resource = 'GPUs', surplus, 0) AS gpu_seconds
FROM (
    SELECT place, began, ended, surplus FROM spells
    UNION ALL BY NAME SELECT place, display_id FROM holders
)
JOIN places USING (place)
