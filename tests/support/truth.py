"""Compares a lake with the `truth.json` of a run of HTCondor or Grid Engine."""

IN_THE_LAKE = """
SELECT
    display_id AS job_id, attempt, name, user_name AS user, state AS outcome, exit_code, signal,
    epoch(submitted_at) AS submit, epoch(started_at) AS start, epoch(ended_at) AS end,
    coalesce(list_sort(nodes), []) AS nodes, coalesce(held, 0) AS gpus, gpu_ids, gpu_seconds
FROM jobs
LEFT JOIN (
    SELECT run_key, count(*) AS held, list(gpu_id ORDER BY gpu_id) FILTER (gpu_id NOTNULL) AS gpu_ids,
        round(sum(gpu_hours) * 3600) AS gpu_seconds
    FROM gpu_allocations GROUP BY run_key
) USING (run_key)
"""
TIMES = ("submit", "start", "end")
EVERYTHING = ("name", "user", "outcome", "exit_code", "signal", *TIMES, "nodes", "gpus", "gpu_ids")


def differences(site, truth, columns=EVERYTHING, slack=1):
    """Times may differ by `slack` seconds, because a scheduler's own sources do."""
    rows = site.sql(IN_THE_LAKE)
    found = {(row["job_id"], row["attempt"]): row for row in rows}
    wanted = {(row["job_id"], row["attempt"]): row for row in truth}
    problems = [f"{len(rows)} attempts, not {len(wanted)}"] * (len(rows) != len(wanted))
    problems += [f"{key} is in only one" for key in found.keys() ^ wanted.keys()]
    for key in sorted(found.keys() & wanted.keys()):
        for column in columns:
            got, expected = found[key][column], wanted[key][column]
            expected = sorted(expected or ()) or None if column == "gpu_ids" else expected
            if got != expected and not (column in TIMES and got and expected and abs(got - expected) <= slack):
                problems.append(f"{key} {column}: {got}, not {expected}")
        row = found[key]
        if (
            row["gpus"]
            and row["start"]
            and row["end"]
            and row["gpu_seconds"] != row["gpus"] * (row["end"] - row["start"])
        ):
            problems.append(f"{key} is billed {row['gpu_seconds']} GPU-seconds")
    return problems
