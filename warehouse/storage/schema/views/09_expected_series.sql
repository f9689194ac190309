CREATE OR REPLACE VIEW expected_series AS
SELECT * FROM stored.expected_series;

-- A suite that was run once by hand stops being watched when its agent runs another.
CREATE OR REPLACE VIEW stored.watched AS
FROM main.expected_series
JOIN (SELECT run_id, coalesce(suite_path, '') AS suite_path FROM stored.runs) USING (run_id)
WHERE cron IS NOT NULL OR (agent, started_at) IN (
    SELECT (agent, max(started_at)) FROM main.runs WHERE NOT ad_hoc AND NOT excluded GROUP BY agent
);
