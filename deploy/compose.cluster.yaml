# The demo on a Redis Cluster of three primaries:
#   docker compose -f compose.yaml -f compose.cluster.yaml up
# The nodes have fixed addresses, because they remember each other by address across restarts.

x-gateway-on-cluster: &gateway
  command: serve --config /etc/weirgate/cluster.toml
  depends_on:
    form-cluster: { condition: service_completed_successfully }

x-node: &node
  image: ${REDIS_IMAGE:-redis:8-alpine}
  # Without full coverage, a dead shard takes only its own keys with it.
  command: redis-server --appendonly yes --cluster-enabled yes --cluster-require-full-coverage no
  healthcheck:
    test: [CMD, redis-cli, ping]
    interval: 2s
    start_period: 30s

services:
  gateway-1: *gateway
  gateway-2: *gateway

  redis:
    <<: *node
    networks:
      store: { ipv4_address: "${STORE_NET:-172.29.81}.201" }

  redis-2:
    <<: *node
    networks:
      store: { ipv4_address: "${STORE_NET:-172.29.81}.202" }

  redis-3:
    <<: *node
    networks:
      store: { ipv4_address: "${STORE_NET:-172.29.81}.203" }

  form-cluster:
    image: ${REDIS_IMAGE:-redis:8-alpine}
    environment:
      NET: ${STORE_NET:-172.29.81}
    command:
      - sh
      - -c
      - >-
        redis-cli -h redis cluster info | grep -q cluster_slots_assigned:16384 ||
        redis-cli --cluster create $$NET.201:6379 $$NET.202:6379 $$NET.203:6379 --cluster-yes
    networks: [store]
    depends_on:
      redis: { condition: service_healthy }
      redis-2: { condition: service_healthy }
      redis-3: { condition: service_healthy }
