name: recommender

x-service: &service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  # Settings, and credentials for an archive in a bucket.
  env_file:
    - path: .env
      required: false
  environment:
    RECOMMENDER_DATABASE_URL: postgresql://recommender@database/recommender
    # Apart from the URL, so that any character may be in it.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, for example in docker/.env}
  # The working folder: the archive, backups and recommender.toml.
  volumes: [data:/data]
  depends_on:
    database:
      condition: service_healthy
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: recommender
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD, for example in docker/.env}
    volumes: [database:/var/lib/postgresql/data]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, recommender]
      interval: 5s
      retries: 12

  web:
    <<: *service
    command: [recommender, serve, --host, 0.0.0.0, --no-jobs, --workers, "${WORKERS:-2}"]
    ports: ["127.0.0.1:${PORT:-8000}:8000"]
    healthcheck:
      # The empty ProxyHandler ignores http_proxy, which Docker may set in every container.
      test:
        - CMD
        - python
        - -c
        - "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:8000/readyz', timeout=4)"
      interval: 10s
      timeout: 5s
      start_period: 30s

  jobs:
    <<: *service
    command: [recommender, jobs]
    healthcheck:
      test: [CMD, recommender, jobs, --check]
      interval: 60s
      timeout: 20s
      start_period: 60s

volumes:
  data:
  database:
