-- Each time that a series took up a new build, with the last race of that build before the next one came.
-- Imported history has no build id, but may have versions and hashes.
WITH keyed AS (
    SELECT number, measured_at, measurement_id, hash(build_id, runtime_version, model_sha256) AS build
    FROM measurements JOIN report_series USING (workload, target, agent)
    WHERE NOT ad_hoc AND NOT excluded AND coalesce(build_id, runtime_version, model_sha256) IS NOT NULL
),
firsts AS (
    SELECT number, measured_at, measurement_id, lag(measurement_id) OVER history AS previous_id
    FROM keyed
    WINDOW history AS (PARTITION BY number ORDER BY measured_at, measurement_id)
    QUALIFY build IS DISTINCT FROM lag(build) OVER history
),
recent AS (
    SELECT *, lead(measured_at) OVER (PARTITION BY number ORDER BY measured_at, measurement_id) AS until
    FROM firsts
    QUALIFY row_number() OVER (PARTITION BY number ORDER BY measured_at DESC, measurement_id DESC) <= $most
),
raced AS (
    SELECT
        recent.measurement_id,
        arg_max({verdict: verdict, ratio: ratio, low: low, high: high, note: note}, races.measured_at) AS race
    FROM races
    JOIN report_series AS series USING (workload, target, agent)
    JOIN recent ON recent.number = series.number
        AND races.measured_at >= recent.measured_at AND races.measured_at < coalesce(until, 'infinity')
    WHERE NOT races.ad_hoc AND NOT races.excluded
    GROUP BY ALL
)
SELECT
    number, epoch(recent.measured_at)::BIGINT AS at, previous_id, race,
    runtime, runtime_version, packages, python_version, model_sha256,
    inputs_sha256, chunk_rows, device, threads, options, provider_options
FROM recent JOIN measurements USING (measurement_id) LEFT JOIN raced USING (measurement_id)
ORDER BY number, recent.measured_at, measurement_id
