-- 200 experiments, the first with a quarter of the runs and traces, and 300 registered models.
SELECT setseed(0.5);

INSERT INTO experiments (experiment_id, name, artifact_location, lifecycle_stage, creation_time, last_update_time)
SELECT n, 'experiment-' || n, 'mlflow-artifacts:/' || n, 'active', 1600000000000 + n * 60000, 1700000000000 + n * 60000
FROM generate_series(1, 200) n;

INSERT INTO experiment_tags (experiment_id, key, value)
SELECT n, 'team', 'team-' || floor(random() * 12) FROM generate_series(1, 200) n;

INSERT INTO datasets (dataset_uuid, experiment_id, name, digest, dataset_source_type, dataset_source)
SELECT md5('dataset' || n), n, 'training', left(md5('digest' || n), 8), 'local', '{}' FROM generate_series(1, 200) n;

INSERT INTO runs (
    run_uuid, experiment_id, name, source_type, user_id, status, start_time, end_time, lifecycle_stage, artifact_uri
)
SELECT md5('run' || n), CASE WHEN random() < 0.25 THEN 1 ELSE 2 + floor(random() * 199) END,
    'run-' || n, 'LOCAL', 'user' || floor(random() * 30), 'FINISHED', 1700000000000 + n * 60000, 1700000030000 + n * 60000,
    CASE WHEN random() < 0.05 THEN 'deleted' ELSE 'active' END, 'mlflow-artifacts:/run-' || n
FROM generate_series(1, 4000) n;

INSERT INTO params (run_uuid, key, value)
SELECT run_uuid, 'optimizer', (ARRAY['adam', 'sgd'])[1 + floor(random() * 2)] FROM runs
UNION ALL
SELECT run_uuid, 'layers', (1 + floor(random() * 8))::text FROM runs;

INSERT INTO tags (run_uuid, key, value)
SELECT run_uuid, 'mlflow.runName', name FROM runs UNION ALL SELECT run_uuid, 'mlflow.user', user_id FROM runs;

-- A tenth of the metrics are missing.
INSERT INTO metrics (run_uuid, key, value, timestamp, step, is_nan)
SELECT run_uuid, key, random(), end_time, 0, false
FROM runs, unnest(ARRAY['loss', 'accuracy']) key WHERE md5(run_uuid || key) > '19' ORDER BY start_time, key;

INSERT INTO latest_metrics (run_uuid, key, value, timestamp, step, is_nan)
SELECT run_uuid, key, value, timestamp, step, is_nan FROM metrics;

INSERT INTO inputs (input_uuid, source_type, source_id, destination_type, destination_id)
SELECT md5('input' || run_uuid), 'DATASET', md5('dataset' || experiment_id), 'RUN', run_uuid FROM runs;

INSERT INTO trace_info (request_id, experiment_id, timestamp_ms, execution_time_ms, status)
SELECT 'tr-' || md5('trace' || n), CASE WHEN random() < 0.25 THEN 1 ELSE 2 + floor(random() * 199) END,
    1700000000000 + n * 1000, floor(random() * 5000), 'OK'
FROM generate_series(1, 4000) n;

INSERT INTO trace_tags (request_id, key, value)
SELECT request_id, 'environment', (ARRAY['staging', 'production'])[1 + floor(random() * 2)] FROM trace_info;

INSERT INTO registered_models (name, creation_time, last_updated_time)
SELECT 'model-' || n, 1600000000000 + n * 60000, 1700000000000 + n * 60000 FROM generate_series(1, 300) n;

-- A version's run is usually on another shard.
INSERT INTO model_versions (name, version, creation_time, last_updated_time, current_stage, source, run_id, status)
SELECT 'model-' || n, version, 1700000000000 + version * 60000, 1700000000000 + floor(random() * 1e9),
    (ARRAY['None', 'Staging', 'Production', 'Archived'])[1 + floor(random() * 4)],
    'mlflow-artifacts:/model-' || n, md5('run' || 1 + floor(random() * 4000)), 'READY'
FROM generate_series(1, 300) n, generate_series(1, 10) version;

INSERT INTO registered_model_tags (name, key, value)
SELECT name, 'team', 'team-' || floor(random() * 12) FROM registered_models;

INSERT INTO model_version_tags (name, version, key, value)
SELECT name, version, 'validated', 'true' FROM model_versions WHERE random() < 0.3;
