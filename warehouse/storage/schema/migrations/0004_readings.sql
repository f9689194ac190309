-- Each reading is one object: its value, and the definition that its metric had when it was measured.
ALTER TABLE stored.measurements ADD COLUMN readings JSON[];
ALTER TABLE stored.measurements ADD COLUMN "commit" VARCHAR;
ALTER TABLE stored.measurements ADD COLUMN uncommitted BOOLEAN DEFAULT false;

ALTER TABLE stored.excluded_runs ADD COLUMN is_ahead BOOLEAN DEFAULT false;
ALTER TABLE stored.expected_series ADD COLUMN late_at TIMESTAMP;

ALTER TABLE stored.findings ADD COLUMN definition JSON;
ALTER TABLE stored.findings ADD COLUMN differences STRUCT(cause VARCHAR, text VARCHAR, verdict VARCHAR, ratio DOUBLE)[];
ALTER TABLE stored.findings ADD COLUMN undecided BOOLEAN DEFAULT false;
