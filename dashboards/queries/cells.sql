-- What Compare and Sweeps set side by side: each current series' latest measurement, which has no `version`,
-- and each of its releases. Cells of one workload ran the same thing if their `model` is the same.
CREATE OR REPLACE TEMP VIEW report_members AS
WITH judged AS NOT MATERIALIZED (
    SELECT
        *,
        CASE
            WHEN run_id IN (SELECT run_id FROM stored.excluded_runs) THEN 'excluded'
            WHEN status NOT IN ('ok', 'unvalidated') THEN status
        END AS failure
    FROM stored.with_figures
)
SELECT
    number, judged.*, runtime_version AS version,
    hash(model_sha256, inputs_sha256, chunk_rows, device, threads, options, provider_options) >> 32 AS model
FROM judged JOIN report_series USING (workload, target, agent)
WHERE current AND NOT ad_hoc AND failure IS DISTINCT FROM 'excluded' AND runtime_version IS NOT NULL
UNION ALL
SELECT number, judged.*, NULL, hash(model_sha256, inputs_sha256, chunk_rows) >> 32
FROM judged JOIN report_series ON measurement_id = latest_id
WHERE current;

CREATE OR REPLACE TEMP TABLE report_cells AS
WITH parts AS (
    SELECT
        number, version, model, failure,
        count(*) AS measurements,
        epoch(max(measured_at))::BIGINT AS at,
        arg_max(measurement_id, measured_at) AS last_id,
        array_to_string(list_sort(map_keys(histogram(processor))), ', ') AS processor,
        array_to_string(list_sort(map_keys(histogram(device_name))), ', ') AS device_name,
        -- Medians of the columns. The `metrics` view would take seconds to make a row of each value.
        [/* statistics */] AS figures
    FROM report_members GROUP BY number, version, model, failure
),
failed AS (
    SELECT number, version, map(list(failure), list(nights)) AS failures
    FROM (
        SELECT number, version, failure, sum(measurements) AS nights FROM parts
        WHERE failure IS NOT NULL GROUP BY ALL
    )
    GROUP BY ALL
),
-- A release stands on the last model and settings that it was timed with. Its failures are counted beside that.
standing AS (
    FROM parts
    QUALIFY row_number() OVER (PARTITION BY number, version ORDER BY failure IS NULL DESC, "at" DESC) = 1
),
recent AS (
    SELECT standing.* FROM standing JOIN report_series USING (number)
    QUALIFY version IS NULL OR (
        count(DISTINCT version) OVER (PARTITION BY target, agent) > 1
        AND row_number() OVER (PARTITION BY number ORDER BY version IS NULL, "at" DESC) <= $most
    )
)
SELECT
    row_number() OVER (ORDER BY number, "at", version) AS cell,
    recent.*, failures, coalesce(failure, status) AS status,
    answers -> 'metric' ->> 'name' AS quality,
    answers ->> 'data_id' AS data_id
FROM recent
LEFT JOIN failed USING (number, version)
JOIN stored.measurements ON measurement_id = last_id
