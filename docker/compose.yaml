# From the top of the checkout: docker compose -f docker/compose.yaml up
name: jobtide

x-jobtide: &jobtide
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 60s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *jobtide
  depends_on:
    kafka: { condition: service_healthy }
  volumes:
    - lake:/lake
    - ./jobtide.toml:/etc/jobtide.toml:ro
    - ../examples:/examples:ro
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9750/healthz')"]
    interval: 10s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://kafka:19092,HOST://kafka:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 20s
      start_period: 60s

  connect:
    <<: *role
    command: run --config /etc/jobtide.toml --role connect

  process:
    <<: *role
    command: run --config /etc/jobtide.toml --role process

  sink:
    <<: *role
    command: run --config /etc/jobtide.toml --role sink

  alert:
    <<: *role
    command: run --config /etc/jobtide.toml --role alert

  # Prints changes as they reach the lake. No other service depends on it.
  events:
    <<: *role
    command: events --follow --lake /lake --type job.state_changed,node.state_changed,worker
    healthcheck: { disable: true }

  page:
    <<: *jobtide
    command: serve --lake /lake --host 0.0.0.0 --port 8750
    ports: ["127.0.0.1:8750:8750"]
    volumes: ["lake:/lake:ro"]
    environment:
      JOBTIDE_TOKEN:  # yours, if you have set one; else the page prints a link that logs you in
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8750/healthz')"]
      interval: 10s
      start_period: 30s

volumes:
  kafka:
  lake:
