# The demo: `docker compose up` in this folder. docs/deploy.md has the tour.
name: weirgate

x-gateway: &gateway
  image: ${WEIRGATE_IMAGE:-weirgate:demo}
  pull_policy: never # gateway-1 builds it
  command: serve --config /etc/weirgate/standalone.toml
  environment:
    LOAD_BALANCER: ${INSIDE_NET:-172.29.80}.250
    WEIRGATE_ADMIN_TOKEN: ${WEIRGATE_ADMIN_TOKEN:-weirgate-demo-token}
  # The folder rather than the file, or an editor that saves by renaming would go unnoticed.
  volumes: ["./demo/gateway:/etc/weirgate:ro"]
  networks: [inside, store]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 35s # more than drain_delay + drain_timeout
  depends_on: [api, redis]

x-client: &client
  image: ${CURL_IMAGE:-curlimages/curl:8.14.1}
  init: true
  entrypoint: [sh, /traffic.sh]
  volumes: ["./demo/traffic.sh:/traffic.sh:ro"]
  networks: [outside]
  depends_on: [load-balancer]

services:
  gateway-1:
    <<: *gateway
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [BUILDER_IMAGE, RUNTIME_IMAGE, CARGO_PROFILE]
    ports: ["127.0.0.1:${ADMIN_1_PORT:-8081}:8081"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:${ADMIN_2_PORT:-8082}:8081"]

  load-balancer:
    image: ${HAPROXY_IMAGE:-haproxy:3.2-alpine}
    volumes: ["./demo/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    ports: ["127.0.0.1:${HTTP_PORT:-8080}:8080"]
    networks:
      outside:
      inside:
        # Fixed, because the gateways believe X-Forwarded-For from this address alone.
        ipv4_address: ${INSIDE_NET:-172.29.80}.250
    depends_on:
      gateway-1: { condition: service_healthy }
      gateway-2: { condition: service_healthy }

  redis:
    image: ${REDIS_IMAGE:-redis:8-alpine}
    command: redis-server --appendonly yes
    networks: [store]

  api:
    image: ${NGINX_IMAGE:-nginx:1.28-alpine}
    volumes: ["./demo/api.conf:/etc/nginx/nginx.conf:ro"]
    networks: [inside]

  users:
    <<: *client
    command: users

  bot:
    <<: *client
    command: bot

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    volumes:
      - ./demo/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    networks: [inside]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/boards/weirgate.json
    volumes:
      - ./demo/grafana-datasource.yml:/etc/grafana/provisioning/datasources/weirgate.yml:ro
      - ./demo/grafana-boards.yml:/etc/grafana/provisioning/dashboards/weirgate.yml:ro
      - ./grafana:/etc/grafana/boards:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    networks: [inside]
    depends_on: [prometheus]

networks:
  outside:
  inside:
    ipam:
      config: [{ subnet: "${INSIDE_NET:-172.29.80}.0/24" }]
  store:
    internal: true
    ipam:
      config: [{ subnet: "${STORE_NET:-172.29.81}.0/24" }]
