# A Prefect server on PostgreSQL, with CPU workers and a Dask cluster. See docs/operations.md.
name: tokenmill

x-tokenmill: &tokenmill
  image: tokenmill
  pull_policy: never  # the service `server` builds it
  init: true
  restart: unless-stopped
  volumes:
    - ${TOKENMILL_DATA:?set it to the folder of recipes and data, writable by user 1000}:/data
    - cache:/home/tokenmill/.cache

# A name without a value is passed on only if it is set where Compose runs.
x-credentials: &credentials
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_ENDPOINT_URL:
  AWS_ENDPOINT_URL_S3:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  HF_TOKEN:
  HF_ENDPOINT:

x-client: &client
  <<: *tokenmill
  depends_on:
    server: {condition: service_healthy}
  environment:
    <<: *credentials
    PREFECT_API_URL: http://server:4200/api
    PREFECT_API_AUTH_STRING: ${TOKENMILL_AUTH:?set it to user:password}

services:
  postgres:
    image: postgres:15
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s

  server:
    <<: *tokenmill
    pull_policy: build
    build: {context: .., dockerfile: infra/Dockerfile, args: {EXTRAS: "${TOKENMILL_EXTRAS:-dask,s3,parquet}"}}
    command: [tokenmill, serve, --no-workers, --host, 0.0.0.0, --port, "4200"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${TOKENMILL_AUTH:?set it to user:password}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
    networks: [default, database]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health', trust_env=False).raise_for_status()"]
      interval: 5s
      start_period: 2m

  cpu-worker:
    <<: *client
    command: [tokenmill, worker, --pool, tokenmill-cpu]
    deploy: {replicas: 2}

  gpu-worker:
    <<: *client
    profiles: [gpu]
    image: tokenmill-gpu
    pull_policy: build
    build: {context: .., dockerfile: infra/Dockerfile, args: {EXTRAS: "dask,s3,parquet,models"}}
    command: [tokenmill, worker, --pool, tokenmill-gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # Dask has no password, so none of its ports is published.
  dask-scheduler:
    <<: *tokenmill
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [server]

  dask-worker:
    <<: *tokenmill
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [dask-scheduler]
    environment: *credentials
    deploy: {replicas: 2}

networks:
  database: {internal: true}

volumes:
  postgres:
  cache:
