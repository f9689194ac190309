-- A measurement's metrics as one list. migrate.py fills in an entry for each statistic that is a metric.
CREATE OR REPLACE VIEW stored.with_figures AS
-- Older bundles took the first axis for the batch, which for a recurrent model is the sequence.
WITH batched AS (
    SELECT *, rowid AS position, CASE WHEN "rows" > 0 AND chunk_rows IS NULL
        THEN TRY_CAST(coalesce(dims ->> 'batch', dims ->> 'batch_size') AS BIGINT) END AS batch
    FROM stored.measurements
),
counted AS (
    SELECT * EXCLUDE (batch) REPLACE (
        coalesce(batch, "rows") AS "rows",
        if(batch != "rows", batch / median_ms * 1e3, rows_per_second) AS rows_per_second
    )
    FROM batched
)
SELECT
    *,
    list_filter(
        [/* statistics */],
        lambda figure: figure.value IS NOT NULL AND NOT coalesce(
            list_contains(list_transform(readings, lambda reading: reading ->> 'name'), figure.metric), false
        )
    ) || coalesce(list_transform(readings, lambda reading: {
        metric: reading ->> 'name',
        value: (reading ->> 'value')::DOUBLE,
        unit: coalesce(reading ->> 'unit', ''),
        better: coalesce(reading ->> 'better', 'lower'),
        low: (reading ->> 'low')::DOUBLE,
        high: (reading ->> 'high')::DOUBLE
    }), []) AS figures
FROM counted;

CREATE OR REPLACE VIEW measurements AS
SELECT
    * EXCLUDE (
        process_samples, sample_count, operators, output_checks,
        baseline_race, baseline_build_id, race_ratio, race_moved, readings, "commit", uncommitted,
        answers, answers_key, position, figures
    ),
    imported_at IS NOT NULL AS imported,
    coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false) AS excluded,
    (
        '{' || array_to_string(
            list_transform(figures, lambda figure: format('{}:{}', to_json(figure.metric), to_json(figure.value))), ','
        ) || '}'
    )::JSON AS metrics,
    "commit",
    uncommitted
FROM stored.with_figures;
