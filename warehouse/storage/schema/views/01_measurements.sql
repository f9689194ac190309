CREATE OR REPLACE VIEW measurements AS
SELECT
    * EXCLUDE (
        process_samples, sample_count, operators, output_checks,
        baseline_race, baseline_build_id, race_ratio, race_moved
    ),
    imported_at IS NOT NULL AS imported,
    coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false) AS excluded
FROM stored.measurements;
