# Only WeirgateDown needs the scrape job to be named `weirgate`. Each job is taken to be one fleet.
groups:
  - name: weirgate
    rules:
      - alert: WeirgateDown
        expr: up{job="weirgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: WeirgateStoreDown
        expr: weirgate_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write to Redis, so store.on_failure applies."

      # A slow or flapping store loses calls without ever being down for a minute.
      - alert: WeirgateStoreErrors
        expr: rate(weirgate_store_errors_total[2m]) > 0.1 and weirgate_store_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Calls from {{ $labels.instance }} to Redis keep failing or timing out."

      - alert: WeirgateUnavailable
        expr: |
          sum by (job) (rate(weirgate_requests_total{outcome="unavailable"}[5m]))
            / sum by (job) (rate(weirgate_requests_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The gateways answer 503 to {{ $value | humanizePercentage }} of requests: look for a full queue or a failed store."

      # Banned clients are left out: a bot that is being kept out needs nobody's attention.
      - alert: WeirgateRejectingMuchTraffic
        expr: |
          sum by (job) (rate(weirgate_requests_total{outcome="rejected"}[5m]))
            / sum by (job) (rate(weirgate_requests_total{outcome!="banned"}[5m])) > 0.25
          and sum by (job) (rate(weirgate_requests_total{outcome="rejected"}[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are rejected: `weirgate top` shows whose."

      - alert: WeirgateManyBans
        expr: max by (job) (weirgate_bans_active) > 50
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} clients are banned: an attack, or a policy that catches honest users."

      - alert: WeirgateSlowDecisions
        expr: histogram_quantile(0.99, sum by (job, le) (rate(weirgate_decision_duration_seconds_bucket[5m]))) > 0.025
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One decision in a hundred takes over 25 ms."

      - alert: WeirgateUpstreamErrors
        expr: |
          sum by (job) (rate(weirgate_upstream_responses_total{class="5xx"}[5m]))
            / sum by (job) (rate(weirgate_upstream_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of proxied requests end in a 5xx."

      - alert: WeirgateReloadFailed
        expr: increase(weirgate_config_reloads_total{result="failure"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a new configuration, and its log says why."

      - alert: WeirgateConfigsDiffer
        expr: count by (job) (count by (job, hash) (weirgate_config_info)) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The gateways run {{ $value }} different configurations."
