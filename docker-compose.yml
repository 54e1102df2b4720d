# The demo as separate containers: `docker compose up`. For your own data, leave the generated shop out:
# `docker compose up --no-deps redis features api trainer`. `--profile kafka` adds a broker and a consumer.
name: matchtree

x-matchtree: &matchtree
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    MATCHTREE_REDIS_URL: redis://redis:6379
    MATCHTREE_DATA_DIR: /data
    # Containers must listen on every address, and the ports below are published on loopback only.
    # Set API keys before you publish them more widely.
    MATCHTREE_HOST: 0.0.0.0
    MATCHTREE_ALLOW_NO_KEYS: "true"
    MATCHTREE_TRAIN_EVERY_S: "60"
  volumes:
    - data:/data
  depends_on:
    redis:
      condition: service_healthy

x-health-timing: &health-timing
  interval: 5s
  timeout: 5s
  start_period: 120s

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --dir, /data, --appendonly, "yes", --appendfsync, always, --save, ""]
    restart: unless-stopped
    volumes:
      - redis:/data
    healthcheck:
      <<: *health-timing
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  features:
    <<: *matchtree
    command: [matchtree, features, --port, "8001"]
    ports:
      - 127.0.0.1:8001:8001
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8001/readyz').raise_for_status()"]

  api:
    <<: *matchtree
    command: [matchtree, serve, --port, "8000"]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/readyz').raise_for_status()"]

  trainer:
    <<: *matchtree
    command: [matchtree, trainer]
    depends_on:
      redis:
        condition: service_healthy
      seeder:
        condition: service_completed_successfully

  seeder:
    <<: *matchtree
    command: [matchtree, seed]
    restart: "no"

  consumer:
    <<: *matchtree
    profiles: [kafka]
    command: [matchtree, consume, --port, "8002", --kafka-brokers, "kafka:19092", --kafka-topics, events]
    ports:
      - 127.0.0.1:8002:8002
    healthcheck:
      <<: *health-timing
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8002/readyz').raise_for_status()"]
    depends_on:
      redis:
        condition: service_healthy
      kafka:
        condition: service_healthy

  kafka:
    image: apache/kafka:4.0.0
    profiles: [kafka]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *health-timing
      interval: 30s
      timeout: 30s
      # Healthy once the topic exists.
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists --topic events --partitions 4

volumes:
  data:
  kafka:
  redis:
