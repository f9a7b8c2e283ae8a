FROM lost_jobs WHERE $cluster AND $nodes AND ended_at >= $since AND ended_at < $until ORDER BY ended_at DESC, run_key
