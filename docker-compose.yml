# Kafka, two workers, demo traffic and Prometheus.
# Grafana is at http://127.0.0.1:3000, and the results page at http://127.0.0.1:9480
name: smcbandit

x-smcbandit: &smcbandit
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  environment: &environment
    SMCBANDIT_BOOTSTRAP: kafka:19092
    SMCBANDIT_CONFIG: /etc/smcbandit/settings.toml
  configs:
    - source: settings
      target: /etc/smcbandit/settings.toml

x-worker: &worker
  <<: *smcbandit
  command: [run]
  restart: unless-stopped
  stop_grace_period: 2m # for the last checkpoint
  depends_on:
    topics:
      condition: service_completed_successfully
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection('127.0.0.1:9464'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)
    interval: 5s
    timeout: 5s
    start_period: 5m # the first start compiles the kernels

services:
  kafka:
    image: apache/kafka:4.2.1
    restart: unless-stopped
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: STACK://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: STACK://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: STACK:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: STACK
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "24"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 30s
      start_period: 2m

  topics:
    <<: *smcbandit
    command: [topics, create]
    depends_on:
      kafka:
        condition: service_healthy

  worker-1:
    <<: *worker
    volumes:
      - worker-1:/var/lib/smcbandit

  worker-2:
    <<: *worker
    volumes:
      - worker-2:/var/lib/smcbandit

  server:
    <<: *smcbandit
    command: [serve, --listen, "0.0.0.0:9480"]
    restart: unless-stopped
    stop_grace_period: 30s # for the last events
    ports:
      - 127.0.0.1:9480:9480
    environment:
      <<: *environment
      # The default is no secret. Like the rest of the stack, it is only for this host.
      SMCBANDIT_SERVER_TOKEN: ${SMCBANDIT_SERVER_TOKEN:-only-for-this-host}
    depends_on:
      topics:
        condition: service_completed_successfully
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import http.client as h; c = h.HTTPConnection('127.0.0.1:9480'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)
      interval: 5s
      timeout: 5s
      start_period: 1m

  demo:
    <<: *smcbandit
    command: [demo, --bootstrap, "kafka:19092", --duration, 2h]
    restart: unless-stopped
    depends_on:
      worker-1:
        condition: service_healthy
      worker-2:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      # Docker passes the host's proxy settings in, and BusyBox's wget does not read no_proxy.
      test: [CMD, wget, -Y, "off", -q, --spider, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m

  grafana:
    image: grafana/grafana:12.2.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    environment:
      # There is no account at all. Whoever can reach the port may look, and change nothing.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/smcbandit.json
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -Y, "off", -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 2m

configs:
  settings:
    file: deploy/compose/settings.toml

volumes:
  kafka:
  worker-1:
  worker-2:
  prometheus:
