-- A build that stays repeats its comparisons each night. Only the first of those nights is a row here.
CREATE OR REPLACE VIEW answers AS
WITH compared AS (
    SELECT *, unnest(answers -> '$.comparisons[*]') AS comparison
    FROM stored.measurements
    SEMI JOIN (
        SELECT measurement_id FROM stored.measurements WHERE answers_key IS NOT NULL
        QUALIFY answers_key IS DISTINCT FROM lag(answers_key) OVER (
            PARTITION BY workload, target, agent ORDER BY measured_at, measurement_id
        )
    ) USING (measurement_id)
)
SELECT
    measurement_id, measured_at, run_id, workload, target, agent, build_id,
    comparison ->> '$.kept.model_sha256' AS old_model_sha256,
    comparison ->> '$.kept.runtime_version' AS old_runtime_version,
    comparison ->> '$.answers.verdict' AS verdict,
    (comparison ->> '$.answers.examples')::BIGINT AS examples,
    (comparison ->> '$.answers.generated')::BOOLEAN AS generated,
    (comparison ->> '$.answers.changed')::BIGINT AS changed,
    (comparison ->> '$.answers.cosine')::DOUBLE AS cosine,
    (comparison ->> '$.answers.rel_l2')::DOUBLE AS rel_l2,
    comparison ->> '$.answers.first_node' AS first_node,
    comparison ->> '$.quality.metric' AS metric,
    comparison ->> '$.quality.verdict' AS quality_verdict,
    (comparison ->> '$.quality.old')::DOUBLE AS old,
    (comparison ->> '$.quality.new')::DOUBLE AS new,
    (comparison ->> '$.quality.low')::DOUBLE AS low,
    (comparison ->> '$.quality.high')::DOUBLE AS high,
    (comparison ->> '$.quality.lost')::BIGINT AS lost,
    (comparison ->> '$.quality.gained')::BIGINT AS gained,
    coalesce(comparison ->> 'reason', comparison ->> 'unrestored') AS reason,
    coalesce(run_id IN (SELECT run_id FROM stored.excluded_runs), false) AS excluded,
    comparison
FROM compared
WHERE verdict IS NOT NULL OR quality_verdict IS NOT NULL OR coalesce(comparison ->> 'reason', comparison ->> 'unrestored') IS NOT NULL;
