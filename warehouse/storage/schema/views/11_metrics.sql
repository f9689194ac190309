CREATE OR REPLACE VIEW metrics AS
SELECT
    measurement_id, measured_at, run_id, workload, target, agent,
    unnest(figures, max_depth := 2),
    ad_hoc,
    coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false) AS excluded
FROM stored.with_figures;
