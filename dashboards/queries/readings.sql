-- Each series' readings of one metric in one unit, with their ages. The `latest` brings the metric's
-- definition, and is an ad hoc or excluded run's only if there is no other.
SELECT
    number, reading ->> 'name' AS metric, coalesce(reading ->> 'unit', '') AS unit,
    arg_min({reading: reading::VARCHAR, 'at': "at", mark: mark}, (mark, age)) AS latest,
    list(age) AS age,
    list(coalesce((reading ->> 'value')::DOUBLE, 'NaN')) AS value,
    list(coalesce((reading ->> 'low')::DOUBLE, 'NaN')) AS low,
    list(coalesce((reading ->> 'high')::DOUBLE, 'NaN')) AS high
FROM (
    SELECT number, age, "at", mark, unnest(readings) AS reading
    FROM stored.measurements JOIN report_points USING (measurement_id) WHERE len(readings) > 0
)
GROUP BY ALL
ORDER BY number, metric, unit
