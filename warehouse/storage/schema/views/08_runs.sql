CREATE OR REPLACE VIEW runs AS
SELECT
    run.* EXCLUDE (expected, source, suite_path),
    len(run.expected) AS series_count,
    exclusion.run_id IS NOT NULL AS excluded,
    exclusion.note AS exclusion_note
FROM stored.runs AS run
LEFT JOIN stored.excluded_runs AS exclusion USING (run_id);
