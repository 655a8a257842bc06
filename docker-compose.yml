# A TradeX cluster on one machine. Set these, in the environment or in .env beside this file:
#
#   POSTGRES_PASSWORD, RABBITMQ_PASSWORD, REDIS_PASSWORD, S3_PASSWORD, TRADEX_FLOWER_PASSWORD
#       Eight or more letters and digits each, since they go into URLs.
#   TRADEX_PROJECT
#       The folder with tradex.yaml. A .env file in it gives every process the project's own secrets,
#       TRADEX_ALERT_URL, and TRADEX_PAGE_PASSWORD, which the web page then asks for.
#
#   docker compose up --build --wait
#   docker compose run --rm client tradex run
name: tradex

x-settings: &settings
  TRADEX_DATABASE_URL: postgresql://tradex:${POSTGRES_PASSWORD:?}@postgres:5432/tradex
  TRADEX_STORE_URL: s3://tradex/store
  TRADEX_BROKER_URL: amqp://tradex:${RABBITMQ_PASSWORD:?}@rabbitmq:5672//
  TRADEX_RESULT_BACKEND: redis://:${REDIS_PASSWORD:?}@redis:6379/0
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: tradex
  AWS_SECRET_ACCESS_KEY: &s3-password ${S3_PASSWORD:-${MINIO_PASSWORD:?set S3_PASSWORD}}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-timing: &timing
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

x-tradex: &tradex
  build: .
  init: true
  restart: unless-stopped
  environment: *settings
  env_file:
    - {path: "${TRADEX_PROJECT:-./tradex-demo}/.env", required: false}
  depends_on:
    migrate: {condition: service_completed_successfully}
    rabbitmq: {condition: service_healthy}
    redis: {condition: service_healthy}
    s3: {condition: service_healthy}

x-celery: &celery
  <<: *tradex
  # Time for a warm shutdown to finish the steps under way.
  stop_grace_period: 2m
  healthcheck:
    <<: *timing
    # Healthy while connected to the broker: 1628 is port 5672, and 01 is "established".
    test: [CMD, grep, -qs, ":1628 01 ", /proc/net/tcp, /proc/net/tcp6]

x-project: &project
  - type: bind
    source: ${TRADEX_PROJECT:-./tradex-demo}
    target: /project
    bind: {create_host_path: false}

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -N, "400"]
    environment:
      POSTGRES_USER: tradex
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *timing
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, tradex]

  rabbitmq:
    image: rabbitmq:4.2-management
    restart: unless-stopped
    # RabbitMQ files its data under its host name.
    hostname: rabbitmq
    environment:
      RABBITMQ_DEFAULT_USER: tradex
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?}
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: [rabbitmq:/var/lib/rabbitmq]
    healthcheck:
      <<: *timing
      # Not rabbitmq-diagnostics: run as root before the server is up, it leaves a cookie the server cannot read.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    ports: ["127.0.0.1:6379:6379"]
    volumes: [redis:/data]
    healthcheck:
      <<: *timing
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  s3:
    # Before 4.18, two conditional writes at once could both succeed.
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    init: true
    entrypoint:
      - sh
      - -c
      # The bucket is made once the server answers. Only S3 asks for a key, so all else stays on loopback.
      - |
        until wget -q -O /dev/null http://127.0.0.1:8888/buckets/tradex; do
          sleep 2
          wget -q -O /dev/null http://127.0.0.1:9000/healthz &&
            printf '%s\n' 'fs.configure -locationPrefix=/buckets/ -fsync -apply' 's3.bucket.create -name tradex' |
            weed shell -master=127.0.0.1:9333
        done &
        exec weed server -dir=/data -ip=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024 \
          -s3 -s3.ip.bind=0.0.0.0 -s3.port=9000 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: tradex
      AWS_SECRET_ACCESS_KEY: *s3-password
    ports: ["127.0.0.1:9000:9000"]
    volumes: [s3:/data]
    healthcheck:
      <<: *timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9000/healthz", "http://127.0.0.1:8888/buckets/tradex"]

  migrate:
    <<: *tradex
    command: [tradex, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      rabbitmq: {condition: service_healthy}

  # One service for each of the project's `shards`: copy one for a third.
  # A busy shard can have more: docker compose up --scale worker-1=3
  worker-1:
    <<: *celery
    command: [tradex, worker, --shard, "1"]

  worker-2:
    <<: *celery
    command: [tradex, worker, --shard, "2"]

  monitor:
    <<: *celery
    command: [tradex, worker, --stages, monitor]

  beat:
    <<: *celery
    command: [tradex, -C, /project, beat]
    volumes: *project

  flower:
    <<: *tradex
    command: [tradex, flower, --address, 0.0.0.0, --port, "5555"]
    environment:
      <<: *settings
      TRADEX_FLOWER_PASSWORD: ${TRADEX_FLOWER_PASSWORD:?}
      FLOWER_BROKER_API: http://tradex:${RABBITMQ_PASSWORD:?}@rabbitmq:15672/api/
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *timing
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:5555/healthcheck')"]

  web:
    <<: *tradex
    command: [tradex, -C, /project, serve, --host, 0.0.0.0, --port, "8000"]
    volumes: *project
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *timing
      test:
        - CMD
        - python
        - -c
        - |
          import base64, os, urllib.request as web
          login = base64.b64encode(b":" + os.environb.get(b"TRADEX_PAGE_PASSWORD", b"")).decode()
          web.urlopen(web.Request("http://127.0.0.1:8000/metrics", headers={"Authorization": f"Basic {login}"}))

  # Not started by `up`: it runs one command in the project's folder.
  client:
    <<: *tradex
    profiles: [client]
    command: [tradex, status]
    restart: "no"
    working_dir: /project
    volumes: *project

volumes:
  postgres:
  rabbitmq:
  redis:
  s3:
