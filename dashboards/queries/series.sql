-- One row for each series, numbered, with the two measurements that stand for it: its latest, and its latest
-- that was timed. Ad hoc and excluded ones stand for a series only if it has no other, and an excluded one
-- never counts as timed.
WITH ranked AS (
    SELECT *, (NOT ad_hoc AND NOT excluded, NOT excluded, measured_at, measurement_id) AS rank FROM measurements
),
summarised AS (
    SELECT
        workload, target, agent,
        count(*) AS length,
        max(rank) AS latest,
        max(rank) FILTER (median_ms > 0 AND NOT excluded) AS timed,
        bool_or(NOT ad_hoc AND NOT imported) AS from_suite
    FROM ranked GROUP BY ALL
)
SELECT
    row_number() OVER (ORDER BY workload, target, agent) - 1 AS number,
    * EXCLUDE (latest, timed),
    latest[4] AS latest_id,
    if(timed[1] = latest[1], timed[4], NULL) AS timed_id,
    (
        SELECT epoch(min(late_at))::BIGINT FROM expected_series AS e
        WHERE e.workload = s.workload AND e.target = s.target AND e.agent = s.agent
    ) AS late_at,
    -- A series that its suite no longer lists keeps its page, but is no part of the present state.
    NOT from_suite
        OR NOT EXISTS (FROM runs WHERE runs.agent = s.agent AND NOT runs.ad_hoc)
        OR EXISTS (
            FROM expected_series AS e WHERE e.workload = s.workload AND e.target = s.target AND e.agent = s.agent
        ) AS current
FROM summarised AS s
