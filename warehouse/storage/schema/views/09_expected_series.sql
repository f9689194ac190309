CREATE OR REPLACE VIEW expected_series AS
SELECT * FROM stored.expected_series;
