-- The time after which a RUNNING attempt is assumed to have ended: one hour past its time limit.
-- Parameters: state, started_at, time_limit_seconds, suspended_seconds
if(state = 'RUNNING', started_at + to_seconds(time_limit_seconds + coalesce(suspended_seconds, 0) + 3600), NULL)
