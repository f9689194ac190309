CREATE OR REPLACE VIEW check_results AS
SELECT *, check_number = (SELECT max(check_number) FROM stored.check_results) AS latest
FROM stored.check_results;
