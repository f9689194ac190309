-- Each series' metrics, with the ages of their newest and oldest values. Values in another unit than the
-- latest aren't comparable with it. A metric that isn't a statistic brings its definition in a reading.
WITH spans AS (
    SELECT
        number, metric, unit, arg_min(better, age) AS better, min(age) AS newest, max(age) AS oldest,
        bool_or(low IS NOT NULL) AS has_interval
    FROM report_values GROUP BY number, metric, unit
    QUALIFY newest = min(newest) OVER (PARTITION BY number, metric)
),
readings AS (
    SELECT
        number, reading ->> 'name' AS metric, coalesce(reading ->> 'unit', '') AS unit,
        arg_min({reading: reading::VARCHAR, 'at': "at", mark: mark}, (mark, age)) AS latest
    FROM (
        SELECT number, age, "at", mark, unnest(readings) AS reading
        FROM stored.measurements JOIN report_points USING (measurement_id) WHERE len(readings) > 0
    )
    GROUP BY ALL
),
quality AS (
    SELECT number, answers ->> '$.metric.name' AS metric, true AS is_quality
    FROM stored.measurements JOIN report_series ON measurement_id = timed_id
)
FROM spans LEFT JOIN readings USING (number, metric, unit) LEFT JOIN quality USING (number, metric)
ORDER BY number, metric
