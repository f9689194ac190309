-- Tables live in the schema `stored` and may change with any migration. The views are the interface.
-- No table has an index: ingest looks for known ids itself, and an index would have to fit in memory.

CREATE TABLE stored.measurements (
    measurement_id VARCHAR, measured_at TIMESTAMP, run_id VARCHAR,
    workload VARCHAR, target VARCHAR, agent VARCHAR, status VARCHAR, reason VARCHAR,

    median_ms DOUBLE, median_low_ms DOUBLE, median_high_ms DOUBLE,
    mean_ms DOUBLE, trimmed_mean_ms DOUBLE, fastest_mean_ms DOUBLE, top_n BIGINT, stdev_ms DOUBLE,
    min_ms DOUBLE, second_min_ms DOUBLE, second_max_ms DOUBLE, max_ms DOUBLE, p95_ms DOUBLE, p99_ms DOUBLE,
    runs BIGINT, processes BIGINT, noise DOUBLE,
    load_ms DOUBLE, first_run_ms DOUBLE, warmup_ms DOUBLE, cpu_ms DOUBLE, peak_memory_mb DOUBLE,
    "rows" BIGINT, rows_per_second DOUBLE, callers BIGINT, calls_per_second DOUBLE, device_median_ms DOUBLE,

    reference VARCHAR, independent BOOLEAN, max_abs_error DOUBLE, max_rel_error DOUBLE, rel_l2_error DOUBLE,

    build_id VARCHAR, model_sha256 VARCHAR, model_source VARCHAR, model_revision VARCHAR, model_bytes BIGINT,
    inputs_sha256 VARCHAR, dims JSON, seed BIGINT, chunk_rows BIGINT,
    runtime VARCHAR, runtime_version VARCHAR, packages JSON, python_version VARCHAR,
    device VARCHAR, threads BIGINT, options JSON, provider_options JSON,

    host VARCHAR, processor VARCHAR, cores BIGINT, memory_mb DOUBLE, system VARCHAR, kernel VARCHAR,
    governor VARCHAR, load_average DOUBLE, other_cpu_share DOUBLE,

    device_name VARCHAR, device_driver VARCHAR, device_software BOOLEAN,
    device_clock_mhz BIGINT, device_memory_clock_mhz BIGINT,
    device_memory_total_mb DOUBLE, device_memory_used_mb DOUBLE, device_other_processes BIGINT,

    warnings VARCHAR[], ad_hoc BOOLEAN DEFAULT false, optional BOOLEAN DEFAULT false,
    params JSON, placement JSON, inputs JSON, outputs JSON,

    imported_at TIMESTAMP,
    -- `workload` and `target` follow renames. These two keep the names that the file has.
    recorded_workload VARCHAR, recorded_target VARCHAR,

    -- Details are lists in the measurement's own row, so that no view needs a join and no kill can part them.
    process_samples STRUCT(
        samples_ms DOUBLE[], warmup_ms DOUBLE[], device_samples_ms DOUBLE[],
        load_ms DOUBLE, first_run_ms DOUBLE, cpu_ms DOUBLE, peak_memory_mb DOUBLE
    )[],
    sample_count BIGINT,
    operators STRUCT(name VARCHAR, op_type VARCHAR, time_ms DOUBLE, calls DOUBLE)[],
    output_checks STRUCT(
        name VARCHAR, passed BOOLEAN, max_abs_error DOUBLE, max_rel_error DOUBLE, rel_l2_error DOUBLE,
        tolerance VARCHAR, problem VARCHAR
    )[],
    divergence JSON,
    baseline_race JSON, baseline_build_id VARCHAR, race_ratio DOUBLE, race_moved BOOLEAN
);

CREATE TABLE stored.runs (
    run_id VARCHAR, started_at TIMESTAMP, agent VARCHAR, suite VARCHAR, ad_hoc BOOLEAN, narrowed BOOLEAN,
    expected STRUCT(
        workload VARCHAR, target VARCHAR, workload_was VARCHAR, target_was VARCHAR,
        optional BOOLEAN, threshold DOUBLE, budget_ms DOUBLE
    )[],
    cron VARCHAR, timezone VARCHAR, history_change DOUBLE, nightlap_version VARCHAR
);

CREATE TABLE stored.expected_series (
    suite VARCHAR, agent VARCHAR, workload VARCHAR, target VARCHAR,
    optional BOOLEAN, threshold DOUBLE, budget_ms DOUBLE, history_change DOUBLE,
    cron VARCHAR, timezone VARCHAR, run_id VARCHAR, started_at TIMESTAMP,
    first_expected_at TIMESTAMP, last_measured_at TIMESTAMP, due_at TIMESTAMP
);

CREATE TABLE stored.renames (
    agent VARCHAR, old_workload VARCHAR, old_target VARCHAR, workload VARCHAR, target VARCHAR,
    measured_from TIMESTAMP, measured_before TIMESTAMP
);

CREATE TABLE stored.excluded_runs (run_id VARCHAR, excluded_at TIMESTAMP, note VARCHAR);

CREATE TABLE stored.findings (
    id VARCHAR, workload VARCHAR, target VARCHAR, agent VARCHAR, metric VARCHAR,
    kind VARCHAR, cause VARCHAR, state VARCHAR, new BOOLEAN, "group" VARCHAR,
    ratio DOUBLE, low DOUBLE, high DOUBLE, before DOUBLE, after DOUBLE,
    since TIMESTAMP, evidence VARCHAR, detail VARCHAR,
    operators STRUCT(op_type VARCHAR, delta_ms DOUBLE, old_ms DOUBLE, new_ms DOUBLE, nodes VARCHAR[])[],
    measurement_id VARCHAR, previous_measurement_id VARCHAR,
    gradual BOOLEAN, command VARCHAR,
    found_at TIMESTAMP, recovered_at TIMESTAMP, note VARCHAR, sentence VARCHAR
);

CREATE TABLE stored.check_results (
    check_number BIGINT, checked_at TIMESTAMP,
    name VARCHAR, description VARCHAR, outcome VARCHAR, series VARCHAR[], detail VARCHAR
);

-- Files, and folders of bundles, that are already in the tables.
CREATE TABLE stored.ingested (path VARCHAR, digest VARCHAR);
