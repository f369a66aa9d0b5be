# The demo on a primary, a replica and three Sentinels:
#   docker compose -f compose.yaml -f compose.sentinel.yaml up
# The data nodes have fixed addresses, because a stopped container's name no longer resolves, and
# Sentinel stalls on the lookup when it should be failing over.

x-gateway-on-sentinel: &gateway
  command: serve --config /etc/weirgate/sentinel.toml
  depends_on: [sentinel-1, sentinel-2, sentinel-3]

x-sentinel: &sentinel
  image: ${REDIS_IMAGE:-redis:8-alpine}
  user: redis
  command: sh /sentinel.sh ${STORE_NET:-172.29.81}.201
  volumes: ["./demo/sentinel.sh:/sentinel.sh:ro"]
  networks: [store]
  depends_on:
    redis-replica: { condition: service_healthy }

services:
  gateway-1: *gateway
  gateway-2: *gateway

  redis:
    networks:
      store: { ipv4_address: "${STORE_NET:-172.29.81}.201" }

  redis-replica:
    image: ${REDIS_IMAGE:-redis:8-alpine}
    command: redis-server --appendonly yes --replicaof ${STORE_NET:-172.29.81}.201 6379
    networks:
      store: { ipv4_address: "${STORE_NET:-172.29.81}.202" }
    healthcheck:
      test: redis-cli role | grep -qxE 'connected|master'
      interval: 2s
      start_period: 30s
    depends_on: [redis]

  sentinel-1: *sentinel
  sentinel-2: *sentinel
  sentinel-3: *sentinel
