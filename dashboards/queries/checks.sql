-- The gate's latest results, with each check's record over the last 30 times that the gate ran.
WITH record AS (
    SELECT name, count(*) AS times, count(*) FILTER (outcome = 'passed') AS passes
    FROM check_results
    WHERE check_number > (SELECT max(check_number) - 30 FROM check_results)
    GROUP BY name
)
SELECT name, description, outcome, series, detail, times, passes, epoch(checked_at)::BIGINT AS checked_at
FROM check_results JOIN record USING (name)
WHERE latest
ORDER BY name
