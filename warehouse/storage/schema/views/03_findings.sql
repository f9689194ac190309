CREATE OR REPLACE VIEW findings AS
SELECT * FROM stored.findings;
