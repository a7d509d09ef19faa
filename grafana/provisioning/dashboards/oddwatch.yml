apiVersion: 1
providers:
  - name: Oddwatch
    folder: Oddwatch
    type: file
    options:
      path: /etc/grafana/dashboards
