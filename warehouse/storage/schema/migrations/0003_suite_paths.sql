ALTER TABLE stored.runs ADD COLUMN suite_path VARCHAR;
