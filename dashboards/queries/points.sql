-- The newest $most measurements of each series. `age` counts back from 1, the newest.
CREATE OR REPLACE TEMP TABLE report_points AS
SELECT
    number,
    measurement_id,
    row_number() OVER (PARTITION BY number ORDER BY measured_at DESC, measurement_id DESC) AS age,
    epoch(measured_at)::BIGINT AS at,
    outcomes.code AS outcome,
    CASE WHEN excluded THEN 2 WHEN ad_hoc THEN 1 ELSE 0 END AS mark
FROM measurements AS m
JOIN report_series USING (workload, target, agent)
JOIN report_outcomes AS outcomes
    ON outcomes.status = m.status AND outcomes.imported = m.imported AND outcomes.reason IS NOT DISTINCT FROM m.reason
QUALIFY age <= $most
