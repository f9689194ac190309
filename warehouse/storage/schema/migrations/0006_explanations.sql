CREATE TABLE stored.explanations (id VARCHAR, run_id VARCHAR, explanations JSON[]);

ALTER TABLE stored.findings ADD COLUMN blame VARCHAR;
ALTER TABLE stored.findings ADD COLUMN remedy VARCHAR;
ALTER TABLE stored.findings ADD COLUMN explanation JSON;
