CREATE OR REPLACE VIEW samples AS
WITH processes AS (
    SELECT
        measurement_id, measured_at, run_id, workload, target, agent,
        generate_subscripts(process_samples, 1) AS process,
        unnest(process_samples) AS measured
    FROM stored.measurements
),
phases AS (
    SELECT
        * EXCLUDE (measured),
        unnest(['warmup', 'timed', 'device']) AS phase,
        unnest([measured.warmup_ms, measured.samples_ms, measured.device_samples_ms]) AS times_ms
    FROM processes
)
SELECT * EXCLUDE (times_ms), generate_subscripts(times_ms, 1) AS iteration, unnest(times_ms) AS time_ms
FROM phases;
