# Scrapes `oddwatch run` on this machine: prometheus --config.file=prometheus/prometheus.yml
scrape_configs:
  - job_name: oddwatch
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:9464"]
