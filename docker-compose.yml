# docs/team.md has the three commands that start this.

x-environment: &environment
  WARPTUNE_DB: postgresql://warptune@postgres:5432/warptune
  PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}

x-warptune: &warptune
  build: .
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    postgres:
      condition: service_healthy

x-worker: &worker
  <<: *warptune
  environment:
    <<: *environment
    WARPTUNE_LOCKS: /locks
  volumes:
    # The host's device locks, so that a tune outside the container never shares a device with a job.
    - /dev/shm:/locks
  # For the problem in hand to finish. After that it is killed, and another worker resumes it.
  stop_grace_period: 10m
  healthcheck:
    test: [CMD, warptune, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: warptune
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    ports:
      - ${POSTGRES_BIND:-127.0.0.1}:5432:5432
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, warptune]
      interval: 5s
      retries: 20

  api:
    <<: *warptune
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports:
      - ${API_BIND:-127.0.0.1}:8000:8000
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  cpu-worker:
    <<: *worker
    command: [worker, --device, cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: [worker]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  database:
