# Simulated payments through the whole stack: `docker compose up`, then http://127.0.0.1:3000

x-checked: &checked
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 90s

x-oddwatch: &oddwatch
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

services:
  passwords:
    image: postgres:17
    entrypoint: [sh, /passwords.sh, /run/passwords]
    volumes:
      - ./stack/passwords.sh:/passwords.sh:ro
      - passwords:/run/passwords

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_BYTES: 1000000000
      KAFKA_LOG_SEGMENT_BYTES: 100000000
      KAFKA_LOG_RETENTION_HOURS: -1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *checked
      interval: 15s
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]

  topic:
    image: apache/kafka:4.4.0
    entrypoint: [/opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092"]
    command: [--create, --if-not-exists, --topic, transactions, --partitions, "3"]
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD_FILE: /run/passwords/postgres
    volumes:
      - ./stack/accounts.sql:/docker-entrypoint-initdb.d/accounts.sql:ro
      - passwords:/run/passwords:ro
      - postgres:/var/lib/postgresql/data
    depends_on:
      passwords: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, postgres]

  simulator:
    <<: *oddwatch
    restart: on-failure
    init: true
    command: >-
      simulate kafka://kafka:9092/transactions --config /etc/oddwatch/oddwatch.toml
      --events 100000000 --rate 500 --labels --resume
    volumes:
      - ./stack/oddwatch.toml:/etc/oddwatch/oddwatch.toml:ro
    environment:
      NUMBA_CACHE_DIR: /tmp
    depends_on:
      topic: {condition: service_completed_successfully}

  oddwatch:
    <<: *oddwatch
    restart: unless-stopped
    stop_grace_period: 30s
    command: run --config /etc/oddwatch/oddwatch.toml
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./stack/oddwatch.toml:/etc/oddwatch/oddwatch.toml:ro
      - passwords:/run/passwords:ro
      - oddwatch:/var/lib/oddwatch
    depends_on:
      topic: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

  alertmanager:
    image: prom/alertmanager:v0.35.0
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./prometheus/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/compose.yml
      - --storage.tsdb.path=/prometheus
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus/compose.yml:/etc/prometheus/compose.yml:ro
      - ./prometheus/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    depends_on:
      alertmanager: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/passwords/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/oddwatch-alerts.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"  # or it downloads newer plugins at every boot
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - passwords:/run/passwords:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  alertmanager:
  grafana:
  kafka:
  oddwatch:
  passwords:
  postgres:
  prometheus:
