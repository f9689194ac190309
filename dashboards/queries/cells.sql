-- What Compare and Sweeps set side by side: each current series' latest measurement, which has no `version`,
-- and each of its last $most releases. A cell's figures come from the measurements `ids`, ending in `last_id`.
-- Cells of one workload ran the same thing if their `model` is the same.
CREATE OR REPLACE TEMP TABLE report_cells AS
WITH nights AS (
    SELECT
        number, target, agent, measurement_id, measured_at, status, processor, device_name,
        runtime_version AS version,
        status IN ('ok', 'unvalidated') AS timed,
        hash(model_sha256, inputs_sha256, chunk_rows, device, threads, options, provider_options) AS model
    FROM measurements JOIN report_series USING (workload, target, agent)
    WHERE current AND NOT ad_hoc AND NOT excluded AND runtime_version IS NOT NULL
),
-- A release stands on the last model and settings that it was timed with. Its failures are counted beside that.
releases AS (
    SELECT
        number, target, agent, version,
        max(measured_at) AS measured_at,
        coalesce(arg_max(status, measured_at) FILTER (timed), arg_max(status, measured_at)) AS status,
        arg_max(model, measured_at) FILTER (timed) AS model,
        histogram(status) FILTER (NOT timed) AS failures
    FROM nights GROUP BY ALL
),
recent AS (
    FROM releases
    QUALIFY count(DISTINCT version) OVER (PARTITION BY target, agent) > 1
        AND row_number() OVER (PARTITION BY number ORDER BY measured_at DESC, version) <= $most
),
counted AS (
    SELECT
        number, version,
        list(measurement_id) AS ids,
        arg_max(measurement_id, nights.measured_at) AS last_id,
        array_to_string(list_sort(list(DISTINCT processor)), ', ') AS processor,
        array_to_string(list_sort(list(DISTINCT device_name)), ', ') AS device_name
    FROM nights SEMI JOIN recent USING (number, version, model)
    WHERE timed GROUP BY ALL
),
cells AS (
    SELECT * EXCLUDE (target, agent, measured_at), epoch(measured_at)::BIGINT AS at
    FROM recent LEFT JOIN counted USING (number, version)
    UNION ALL BY NAME
    SELECT
        number, processor, device_name,
        hash(model_sha256, inputs_sha256, chunk_rows) AS model,
        if(status IN ('ok', 'unvalidated') AND NOT excluded, [measurement_id], NULL) AS ids,
        ids[1] AS last_id
    FROM measurements JOIN report_series ON measurement_id = latest_id
    WHERE current
)
SELECT
    row_number() OVER (ORDER BY number, "at") AS cell,
    cells.* REPLACE (model >> 32 AS model),
    answers -> 'metric' ->> 'name' AS quality,
    answers ->> 'data_id' AS data_id
FROM cells LEFT JOIN (
    SELECT measurement_id, answers FROM stored.measurements WHERE answers_key IS NOT NULL
) ON measurement_id = last_id
