-- The key stays the same while the comparisons do, so that a query finds the changes without reading them all.
ALTER TABLE stored.measurements ADD COLUMN answers JSON;
ALTER TABLE stored.measurements ADD COLUMN answers_key VARCHAR;

ALTER TABLE stored.findings ADD COLUMN first_node VARCHAR;
