-- One row per account, with its latest place in the tree.
-- Uses: account_events
SELECT cluster, account, arg_max_null(COLUMNS(['parent', 'description']), (occurred_at, event_id))
FROM account_events
GROUP BY cluster, account
