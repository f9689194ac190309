CREATE OR REPLACE VIEW races AS
SELECT
    measurement_id, measured_at, run_id, workload, target, agent, build_id, baseline_build_id,
    baseline_race ->> '$.race.verdict' AS verdict,
    race_ratio AS ratio,
    (baseline_race ->> '$.race.low')::DOUBLE AS low,
    (baseline_race ->> '$.race.high')::DOUBLE AS high,
    baseline_race ->> '$.cause' AS cause,
    race_moved AS moved,
    baseline_race ->> '$.note' AS note,
    ad_hoc,
    coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false) AS excluded,
    baseline_race
FROM stored.measurements
WHERE baseline_build_id IS NOT NULL;
