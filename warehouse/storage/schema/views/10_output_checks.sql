CREATE OR REPLACE VIEW output_checks AS
SELECT
    measurement_id, measured_at, run_id, workload, target, agent, reference, independent,
    unnest(output_checks, max_depth := 2)
FROM stored.measurements;
