# Prometheus's alerting rules for Riffle.
groups:
  - name: riffle
    rules:
      - alert: RiffleServerDown
        expr: 'riffle_server_down > 0'
        for: 1m
        labels: { severity: critical }
        annotations: { summary: 'Riffle cannot connect to shard {{ $labels.shard }}.' }
      - alert: RiffleRequestsFail
        expr: 'sum by (instance) (rate(riffle_requests_total{outcome=~"Unavailable|Timeout|Internal"}[5m])) > 0.02 * sum by (instance) (rate(riffle_requests_total[5m]))'
        for: 5m
        labels: { severity: critical }
        annotations: { summary: 'Over 2% of requests fail on {{ $labels.instance }}.' }
      - alert: RiffleRefusesLoad
        expr: 'sum by (instance) (rate(riffle_requests_total{outcome="Busy"}[5m])) > 0'
        for: 10m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} is past its capacity. GET /queries shows what runs.' }
      - alert: RiffleMemoryFull
        expr: 'riffle_memory_bytes{state="used"} > ignoring (state) 0.8 * riffle_memory_bytes{state="budget"}'
        for: 10m
        labels: { severity: warning }
        annotations: { summary: 'Large queries wait for memory on {{ $labels.instance }}.' }
      - alert: RiffleReplicaLags
        expr: 'riffle_replica_lag_seconds > 60'
        for: 5m
        labels: { severity: warning }
        annotations: { summary: 'Replica {{ $labels.replica }} is far behind, or cannot be used.' }
      - alert: RiffleReloadRefused
        expr: 'increase(riffle_reloads_total{outcome="refused"}[15m]) > 0'
        for: 0m
        labels: { severity: warning }
        annotations: { summary: '{{ $labels.instance }} kept its old settings. Its log says why.' }
