ALTER TABLE stored.findings ADD COLUMN host VARCHAR;
