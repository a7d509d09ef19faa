# For the containers of docker-compose.yml.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: oddwatch
    static_configs:
      - targets: ["oddwatch:9464"]
