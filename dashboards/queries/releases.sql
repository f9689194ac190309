-- A series' typical latency on each of its last $most releases. Only measurements of the release's last model
-- and settings count, and `model` tells whether two releases ran the same ones.
WITH by_model AS (
    SELECT
        number, runtime_version AS version,
        left(md5(concat(model_sha256, inputs_sha256, chunk_rows, device, threads, options, provider_options)), 8) AS model,
        max(measured_at) AS last_at,
        arg_max(status, measured_at) AS status,
        count(median_ms) AS measurements,
        median(median_ms) AS median_ms,
        median(median_low_ms) AS median_low_ms,
        median(median_high_ms) AS median_high_ms
    FROM measurements AS m JOIN report_series USING (workload, target, agent)
    WHERE NOT ad_hoc AND NOT excluded AND runtime_version IS NOT NULL
    GROUP BY ALL
),
by_release AS (
    FROM by_model QUALIFY row_number() OVER (PARTITION BY number, version ORDER BY last_at DESC) = 1
)
SELECT * EXCLUDE (last_at), epoch(last_at)::BIGINT AS at FROM by_release
QUALIFY count(*) OVER (PARTITION BY number) > 1
    AND row_number() OVER (PARTITION BY number ORDER BY last_at DESC) <= $most
ORDER BY number, last_at
