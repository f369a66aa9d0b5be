apiVersion: 1
providers:
  - name: weirgate
    type: file
    options:
      path: /etc/grafana/boards
