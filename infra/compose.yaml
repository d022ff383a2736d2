# A Prefect server on PostgreSQL, with CPU workers and a Dask cluster. See docs/operations.md.
name: tokenmill

x-tokenmill: &tokenmill
  image: tokenmill
  build: {context: .., dockerfile: infra/Dockerfile, args: {EXTRAS: "${TOKENMILL_EXTRAS:-dask,s3,parquet}"}}
  init: true
  restart: unless-stopped
  volumes:
    - ${TOKENMILL_DATA:?set it to the folder of recipes and data, writable by user 1000}:/data
    - cache:/home/tokenmill/.cache

x-client: &client
  <<: *tokenmill
  depends_on:
    server: {condition: service_healthy}
  environment:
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
    command: [tokenmill, serve, --no-workers, --host, 0.0.0.0, --port, "4200"]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      PREFECT_SERVER_API_AUTH_STRING: ${TOKENMILL_AUTH:?set it to user:password}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
    networks: [default, database]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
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

  dask-worker:
    <<: *tokenmill
    command: [dask, worker, "tcp://dask-scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [dask-scheduler]
    deploy: {replicas: 2}

networks:
  database: {internal: true}

volumes:
  postgres:
  cache:
