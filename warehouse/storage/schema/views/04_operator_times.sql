CREATE OR REPLACE VIEW operator_times AS
SELECT
    measurement_id, measured_at, run_id, workload, target, agent, runtime_version, build_id,
    unnest(operators, max_depth := 2)
FROM stored.measurements;
