-- The rows that the gate reads. Ad hoc and excluded runs are in none of them.

CREATE OR REPLACE TEMP MACRO series_name(workload, target, agent) AS
    format('{} on {} ({})', coalesce(workload, '?'), coalesce(target, '?'), coalesce(agent, '?'));

-- Each series' last seven measurements: a bad row stays in sight for a week, and not for ever.
CREATE OR REPLACE TEMP TABLE recent AS
WITH chosen AS (
    SELECT unnest(max_by(rowid, coalesce(measured_at, 'infinity'), 7)) AS position
    FROM stored.measurements
    WHERE ad_hoc IS NOT true AND NOT coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false)
    GROUP BY workload, target, agent
)
SELECT
    series_name(workload, target, agent) AS series,
    measurement_id, measured_at, run_id, workload, target, agent, status, reason,
    median_ms, median_low_ms, median_high_ms, mean_ms, min_ms, max_ms, p95_ms, p99_ms,
    load_ms, peak_memory_mb, runs, sample_count, noise,
    len(figures) AS metric_count,
    list_filter(readings, lambda reading: isfinite((reading ->> 'value')::DOUBLE) IS NOT true)[1] ->> 'name'
        AS not_finite,
    imported_at IS NOT NULL AS imported,
    status IN ('ok', 'unvalidated') AS timed,
    row_number() OVER (PARTITION BY workload, target, agent ORDER BY measured_at DESC, measurement_id) AS age
FROM stored.with_figures
WHERE position IN (FROM chosen);

-- The last measurement of each series that nightlap still measures.
CREATE OR REPLACE TEMP TABLE latest AS
FROM recent
WHERE age = 1 AND NOT imported AND (
    (workload, target, agent) IN (SELECT (workload, target, agent) FROM stored.watched)
    OR run_id NOT IN (SELECT run_id FROM runs)
);

-- What each suite's latest whole run set out to measure, and how much of it arrived.
CREATE OR REPLACE TEMP TABLE planned AS
WITH whole AS (
    SELECT run_id, suite, suite_path, agent, started_at, expected
    FROM stored.runs LEFT JOIN stored.excluded_runs USING (run_id)
    WHERE NOT ad_hoc AND NOT narrowed AND coalesce(started_at <= excluded_at, true)
    QUALIFY row_number() OVER (PARTITION BY suite, suite_path, agent ORDER BY started_at DESC, run_id) = 1
),
listed AS (
    SELECT run_id, suite, coalesce(suite_path, '') AS suite_path, agent, started_at,
        unnest(expected, max_depth := 2)
    FROM whole ANTI JOIN stored.excluded_runs USING (run_id)
),
arrived AS (
    SELECT run_id, workload, target, max(measured_at) AS measured_at
    FROM stored.measurements SEMI JOIN whole USING (run_id) GROUP BY ALL
)
SELECT
    series_name(workload, target, agent) AS series, workload, target, agent, listed.run_id, watched.optional,
    coalesce(arrived.measured_at, CASE WHEN last_measured_at >= listed.started_at THEN last_measured_at END)
        AS measured_at,
    greatest(listed.started_at, max(arrived.measured_at) OVER (PARTITION BY listed.run_id)) AS last_heard_at
FROM listed
LEFT JOIN arrived USING (run_id, workload, target)
JOIN stored.watched USING (suite, suite_path, agent, workload, target);
