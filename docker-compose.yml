# Set PGENGINE_API_KEY and POSTGRES_PASSWORD (a .env file beside this one will do), then:
#   docker compose up --detach --wait --scale training=4
name: pgengine

x-settings: &settings
  PGENGINE_DATABASE_URL: postgresql://pgengine@postgres/pgengine
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  PGENGINE_BROKER_URL: redis://redis:6379/0
  # An empty one has its default.
  PGENGINE_ALLOWED_HOSTS: ${PGENGINE_ALLOWED_HOSTS:-}
  PGENGINE_CORS_ORIGINS: ${PGENGINE_CORS_ORIGINS:-}
  PGENGINE_OUTGOING_HOSTS: ${PGENGINE_OUTGOING_HOSTS:-}
  PGENGINE_TEXT_MODELS: ${PGENGINE_TEXT_MODELS:-}
  PGENGINE_ENV_MODULES: ${PGENGINE_ENV_MODULES:-}
  PGENGINE_PROBE_SECONDS: ${PGENGINE_PROBE_SECONDS:-}
  PGENGINE_INFERENCE: ${PGENGINE_INFERENCE:-}
  PGENGINE_INFERENCE_TIMEOUT_SECONDS: ${PGENGINE_INFERENCE_TIMEOUT_SECONDS:-}
  PGENGINE_MAX_API_POLICY_BYTES: ${PGENGINE_MAX_API_POLICY_BYTES:-}
  PGENGINE_POLICY_CACHE_BYTES: ${PGENGINE_POLICY_CACHE_BYTES:-}
  PGENGINE_MAX_JOB_MEMORY_BYTES: ${PGENGINE_MAX_JOB_MEMORY_BYTES:-}
  PGENGINE_MAX_BODY_BYTES: ${PGENGINE_MAX_BODY_BYTES:-}
  PGENGINE_MAX_BODY_MEMORY_BYTES: ${PGENGINE_MAX_BODY_MEMORY_BYTES:-}
  PGENGINE_MAX_JSON_DEPTH: ${PGENGINE_MAX_JSON_DEPTH:-}
  PGENGINE_MAX_HEADER_BYTES: ${PGENGINE_MAX_HEADER_BYTES:-}
  PGENGINE_MAX_DATASET_BYTES: ${PGENGINE_MAX_DATASET_BYTES:-}
  PGENGINE_MAX_POLICY_BYTES: ${PGENGINE_MAX_POLICY_BYTES:-}
  PGENGINE_MAX_BATCH_ROWS: ${PGENGINE_MAX_BATCH_ROWS:-}
  PGENGINE_MAX_QUEUED_JOBS: ${PGENGINE_MAX_QUEUED_JOBS:-}
  PGENGINE_MAX_RUNNING_EXPERIMENTS: ${PGENGINE_MAX_RUNNING_EXPERIMENTS:-}
  PGENGINE_MAX_OPEN_STREAMS: ${PGENGINE_MAX_OPEN_STREAMS:-}
  PGENGINE_MAX_REQUESTS_PER_SECOND: ${PGENGINE_MAX_REQUESTS_PER_SECOND:-}
  PGENGINE_MAX_CHECKPOINTS_BYTES: ${PGENGINE_MAX_CHECKPOINTS_BYTES:-}
  PGENGINE_KEEP_JOBS_DAYS: ${PGENGINE_KEEP_JOBS_DAYS:-}
  PGENGINE_KEEP_DATASETS_DAYS: ${PGENGINE_KEEP_DATASETS_DAYS:-}
  PGENGINE_KEEP_DECISIONS_DAYS: ${PGENGINE_KEEP_DECISIONS_DAYS:-}
  PGENGINE_LEASE_SECONDS: ${PGENGINE_LEASE_SECONDS:-}
  PGENGINE_CHECKPOINT_SECONDS: ${PGENGINE_CHECKPOINT_SECONDS:-}
  PGENGINE_TURN_SECONDS: ${PGENGINE_TURN_SECONDS:-}
  PGENGINE_TASK_SECONDS: ${PGENGINE_TASK_SECONDS:-}
  PGENGINE_HANG_SECONDS: ${PGENGINE_HANG_SECONDS:-}
  PGENGINE_MAX_ATTEMPTS: ${PGENGINE_MAX_ATTEMPTS:-}
  PGENGINE_LOG_LEVEL: ${PGENGINE_LOG_LEVEL:-}
  PGENGINE_LOG_FORMAT: ${PGENGINE_LOG_FORMAT:-}

x-pgengine: &pgengine
  build:
    context: .
    args:
      EXTRAS: ${PGENGINE_EXTRAS:-}
  init: true
  environment: *settings
  volumes:
    - kernels:/home/pgengine/.cache

x-server: &server
  <<: *pgengine
  restart: unless-stopped
  # Time to save running jobs.
  stop_grace_period: 60s
  depends_on:
    kernels: { condition: service_completed_successfully }
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *server
  healthcheck:
    test: [CMD, python, -m, pgengine_server.worker.health]
    interval: 30s
    timeout: 20s
    start_period: 60s

services:
  api:
    <<: *server
    command: [pgengine, api, --host, 0.0.0.0, --port, "${PGENGINE_PORT:-8000}"]
    environment:
      <<: *settings
      PGENGINE_API_KEY: ${PGENGINE_API_KEY:?choose an API key}
    ports:
      - "${PGENGINE_BIND:-127.0.0.1}:${PGENGINE_PORT:-8000}:${PGENGINE_PORT:-8000}"
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:${PGENGINE_PORT:-8000}/health', trust_env=False).raise_for_status()"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  training:
    <<: *worker
    command: [pgengine, worker, --queue, training, --concurrency, "1"]

  inference:
    <<: *worker
    command: [pgengine, worker, --queue, inference, --concurrency, "4"]

  migrate:
    <<: *pgengine
    command: [pgengine, migrate]
    depends_on:
      postgres: { condition: service_healthy }

  # Compiled code depends on the CPU, so it is made here, once, into a shared volume, and not when the image is built.
  kernels:
    <<: *pgengine
    command: [python, -c, import pgengine.trainer]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: pgengine
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the temporary server of the first start listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pgengine]
      interval: 5s
      start_period: 60s

  # It holds only wake-ups, which are sent again if lost, so it needs no volume.
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  kernels:
  postgres:
