-- Every window is partitioned by the series, so a filter on one series reaches the table's scan.
CREATE OR REPLACE VIEW trends AS
WITH timed AS (
    SELECT
        workload, target, agent, measured_at, measurement_id, median_ms, p95_ms,
        runtime_version, model_sha256, build_id, race_ratio, race_moved,
        -- An agent killed before it moved its baseline runs the same race again, which is no further step.
        race_moved AND race_ratio > 0 AND (baseline_build_id || build_id) IS DISTINCT FROM
            lag(CASE WHEN race_moved THEN baseline_build_id || build_id END IGNORE NULLS) OVER (
                PARTITION BY workload, target, agent ORDER BY measured_at, measurement_id
            ) AS stepped
    FROM stored.measurements
    WHERE status IN ('ok', 'unvalidated') AND median_ms > 0 AND NOT ad_hoc
        AND NOT coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false)
),
chained AS (
    SELECT
        *,
        sum(CASE WHEN stepped THEN ln(race_ratio) ELSE 0 END) OVER history AS log_baseline,
        count(CASE WHEN race_moved THEN 1 END) OVER history AS baseline_number
    FROM timed
    WINDOW history AS (
        PARTITION BY workload, target, agent ORDER BY measured_at, measurement_id ROWS UNBOUNDED PRECEDING
    )
),
-- A build that didn't become the baseline keeps its last ratio to it on the nights when it isn't raced.
indexed AS (
    SELECT
        *,
        exp(log_baseline) * coalesce(
            last_value(CASE WHEN NOT race_moved THEN race_ratio END IGNORE NULLS) OVER (
                PARTITION BY workload, target, agent, baseline_number, build_id
                ORDER BY measured_at, measurement_id ROWS UNBOUNDED PRECEDING
            ),
            1
        ) AS race_index
    FROM chained
),
nights AS (
    SELECT
        workload, target, agent, measured_at::DATE AS night,
        max(measured_at) AS measured_at,
        count(*) AS measurements,
        median(median_ms) AS median_ms,
        median(p95_ms) AS p95_ms,
        arg_max(race_index, measured_at) FILTER (build_id IS NOT NULL) AS race_index,
        arg_max(runtime_version, measured_at) AS runtime_version,
        arg_max(model_sha256, measured_at) AS model_sha256,
        arg_max(build_id, measured_at) AS build_id
    FROM indexed
    GROUP BY workload, target, agent, night
)
SELECT
    workload, target, agent, night, measured_at, measurements, median_ms, p95_ms,
    median(median_ms) OVER (series ROWS 6 PRECEDING) AS rolling_median_ms,
    median_ms / median(median_ms) OVER (series ROWS BETWEEN 7 PRECEDING AND 1 PRECEDING) - 1 AS change,
    race_index, runtime_version, model_sha256, build_id
FROM nights
WINDOW series AS (PARTITION BY workload, target, agent ORDER BY night);
