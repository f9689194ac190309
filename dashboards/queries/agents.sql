-- When each agent was last heard from, and when it owes its next result.
WITH heard AS (
    SELECT
        agent,
        epoch(max(measured_at))::BIGINT AS last_at,
        epoch(max(coalesce(imported_at, measured_at)))::BIGINT AS arrived_at,
        bool_and(imported) AS imported,
        arg_max(run_id, measured_at) AS last_run_id,
        coalesce(arg_max(device_name, measured_at), arg_max(processor, measured_at)) AS hardware
    FROM measurements GROUP BY agent
),
owed AS (
    SELECT agent, epoch(min(due_at) FILTER (NOT optional))::BIGINT AS due_at FROM expected_series GROUP BY agent
)
SELECT agent AS name, * EXCLUDE (agent) FROM heard FULL JOIN owed USING (agent) ORDER BY name
