-- The measurement that stands for each series of which something is still expected.
WITH summarised AS (
    SELECT
        workload, target, agent,
        count(*) AS length,
        bool_or(status IN ('ok', 'unvalidated', 'mismatch')) AS has_run,
        max((NOT ad_hoc, measured_at, measurement_id))[3] AS measurement_id
    FROM measurements WHERE NOT excluded GROUP BY ALL
),
watched AS (SELECT workload, target, agent, min(budget_ms) AS budget_ms FROM stored.watched GROUP BY ALL),
last_runs AS (SELECT arg_max(run_id, measured_at) AS run_id FROM measurements WHERE NOT excluded GROUP BY agent)
SELECT
    s.*, measured_at, status, reason, median_ms, optional, ad_hoc, imported, budget_ms,
    CASE WHEN races.verdict IS NULL THEN races.note END AS not_raced
FROM summarised AS s
JOIN (SELECT * EXCLUDE (workload, target, agent) FROM measurements) AS m USING (measurement_id)
LEFT JOIN watched USING (workload, target, agent)
LEFT JOIN (SELECT measurement_id, verdict, note FROM races) AS races USING (measurement_id)
WHERE CASE
    WHEN ad_hoc THEN run_id IN (FROM last_runs)
    ELSE imported OR watched.agent IS NOT NULL OR run_id NOT IN (SELECT run_id FROM runs)
END
ORDER BY workload, target, agent
