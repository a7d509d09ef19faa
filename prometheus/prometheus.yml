# For `oddwatch run` on this machine: prometheus --config.file=prometheus/prometheus.yml
global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: oddwatch
    static_configs:
      - targets: ["127.0.0.1:9464"]
