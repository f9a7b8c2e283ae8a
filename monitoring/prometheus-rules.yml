# jobtide cannot report its own death. These rules expect a scrape job named jobtide.
groups:
  - name: jobtide
    rules:
      - alert: JobtideDown
        expr: up{job="jobtide"} == 0 or absent(up{job="jobtide"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "jobtide does not answer, so nothing is captured and none of its alerts is sent"}
      - alert: JobtideSourcesSilent
        expr: time() - max by (instance) (jobtide_source_last_data_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "no source of {{ $labels.instance }} has delivered anything for 15 minutes"}
      - alert: JobtideLakeStale
        expr: time() - jobtide_cluster_last_data_seconds > 1800 < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "the lake has had no new data of cluster {{ $labels.cluster }} for half an hour"}
      - alert: JobtideBehind
        expr: min_over_time(jobtide_lag_messages[30m]) > 0 and delta(jobtide_lag_messages[30m]) >= 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "messages have been waiting for {{ $labels.role }} for half an hour, and are not getting fewer"}
      - alert: JobtideIcebergStale
        expr: time() - jobtide_iceberg_published_seconds > 7200
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "nothing has been published to Iceberg for hours; jobtide's log says why"}
