-- One row per manager run, with its latest counters.
CREATE VIEW managers AS
SELECT
    * EXCLUDE (event_id, type, source, entity, occurred_at, observed_at, inferred, backfill, summary, revision),
    occurred_at AS updated_at
FROM manager_events
QUALIFY row_number() OVER (PARTITION BY run_key ORDER BY occurred_at DESC, revision DESC) = 1;
