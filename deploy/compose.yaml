# docker compose up                        a daemon, and a trainer that learns from pictures drawn on the spot
# DATA=/my/pictures docker compose up      the same on your folder, mounted read-only
# docker compose up --scale daemon=3       three replicas behind the one name `daemon`
# docker compose --profile metrics up      with Prometheus on http://127.0.0.1:9090
# docker compose run --rm --no-deps trainer queuesvc reload tcp://daemon:5555      after the data has grown
# Add RUN_AS=$(id -u):$(id -g) for a DATA folder that only you may read.

x-confined: &confined
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-queuesvc: &queuesvc
  <<: *confined
  image: queuesvc
  pull_policy: never
  environment:
    TOKEN_FILE: /secrets/token

services:
  # Stores QUEUESVC_TOKEN, or a random token if there has never been one, and draws the demo's pictures.
  setup:
    <<: *queuesvc
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      # The Dockerfile's defaults again: Compose 1 would pass an unset variable as a blank.
      args:
        BASE: "${BASE:-python:3.12-slim}"
        EXTRAS: "${EXTRAS:-s3}"
    pull_policy: build
    environment: [QUEUESVC_TOKEN]
    command:
      - sh
      - -ec
      - |
        test -d /data/val || queuesvc demo --draw /data
        umask 027
        if [ -n "$${QUEUESVC_TOKEN:-}" ]; then
          printf '%s\n' "$$QUEUESVC_TOKEN" > /secrets/token
        elif [ ! -s /secrets/token ]; then
          python -c 'import secrets; print(secrets.token_urlsafe(32))' > /secrets/token
        fi
    volumes: ["secrets:/secrets", "demo:/data"]
    healthcheck: { disable: true }

  daemon:
    <<: *queuesvc
    command: [queuesvc, serve, /data, --bind, "tcp://0.0.0.0:5555", --http, "0.0.0.0:8080"]
    user: "${RUN_AS:-10001:10001}"
    # The group that may read the token and write in /cache.
    group_add: ["10001"]
    volumes: ["secrets:/secrets:ro", "${DATA:-demo}:/data:ro", "cache:/cache"]
    # Free ports on the host's loopback, so that replicas do not collide. PUBLISH=5555 lets other machines in.
    ports: ["${PUBLISH:-127.0.0.1:}:5555", "127.0.0.1::8080"]
    healthcheck:
      test: [CMD, /opt/queuesvc/ready.py]
      interval: 5s
      timeout: 5s
      start_period: 5m
    stop_grace_period: 10s
    # `on-failure:N` never resets its count, so a long-lived daemon would one day stay down.
    restart: unless-stopped
    depends_on:
      setup: { condition: service_completed_successfully }

  trainer:
    <<: *queuesvc
    command: [queuesvc, demo, --address, "tcp://daemon:5555"]
    volumes: ["secrets:/secrets:ro"]
    healthcheck: { disable: true }
    depends_on:
      daemon: { condition: service_healthy }

  prometheus:
    <<: *confined
    profiles: [metrics]
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    # The group that may read the token.
    group_add: ["10001"]
    volumes: ["secrets:/secrets:ro", "./prometheus.yml:/etc/prometheus/prometheus.yml:ro", "metrics:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      daemon: { condition: service_healthy }

volumes:
  secrets:
  demo:
  cache:
  metrics:
