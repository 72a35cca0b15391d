# For `promtool test rules`. Each case lists all the alerts that fire at a moment, so the others are seen to keep quiet.
rule_files: [../../../placement_checks/metrics/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a sound cluster, whose trials wait their turn
    interval: 1m
    input_series:
      - &following {series: 'placement_checks_following{instance="a"}', values: 1x90}
      - &fresh {series: 'placement_checks_last_look_timestamp_seconds{instance="a"}', values: 0+60x90}
      - {series: 'placement_checks_observation_gaps{instance="a"}', values: 0x80 1x5 0x5}
      - {series: 'placement_checks_check_failing{instance="a", check="released"}', values: 0x90}
      - {series: 'placement_checks_holder_idle_seconds{instance="a", holder="Model"}', values: 800x90}
      - {series: 'placement_checks_longest_wait_seconds{instance="a", reason="turn"}', values: 0+60x90}
      - {series: 'placement_checks_longest_wait_seconds{instance="a", reason="node_coming"}', values: 500x90}
      - {series: 'placement_checks_reserved_gpu_seconds_total{instance="a", part="idle"}', values: 0+120x90}
      - {series: 'placement_checks_reserved_gpu_seconds_total{instance="a", part="unknown"}', values: 0+120x90}
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 85m, exp_samples: []}

  - name: a cluster with all that can be wrong
    interval: 1m
    input_series:
      - *following
      - *fresh
      - &blind {series: 'placement_checks_observation_gaps{instance="a"}', values: 1x90}
      - &failing {series: 'placement_checks_check_failing{instance="a", check="released"}', values: 1x90}
      - &idle {series: 'placement_checks_holder_idle_seconds{instance="a", holder="Model", ray_job="01"}', values: 1000x90}
      - &stuck {series: 'placement_checks_longest_wait_seconds{instance="a", reason="held_by_actor"}', values: 700x90}
      - {series: 'placement_checks_reserved_gpu_seconds_total{instance="a", part="idle"}', values: 0+120x90}
      - {series: 'placement_checks_reserved_gpu_seconds_total{instance="a", part="busy"}', values: 0+10x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 85m
        exp_samples:
          - {labels: '{alertname="PlacementChecksPartlyBlind"}', value: 1}
          - {labels: '{alertname="PlacementCheckFailing"}', value: 1}
          - {labels: '{alertname="ReservedGpuIdle"}', value: 1}
          - {labels: '{alertname="ReservedGpusMostlyWasted"}', value: 1}
          - {labels: '{alertname="RayRequestStuck"}', value: 1}
    alert_rule_test:
      - alertname: ReservedGpuIdle
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, holder: Model, ray_job: "01", severity: warning}
            exp_annotations: {summary: Model of job 01 has kept a GPU idle for over 15 minutes.}

  - name: the file of a command that was killed
    interval: 1m
    input_series:
      - *following
      - {series: 'placement_checks_last_look_timestamp_seconds{instance="a"}', values: 60x90}
      - *blind
      - *failing
      - *idle
      - *stuck
    promql_expr_test:
      - &not_looking
        expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="PlacementChecksNotLooking"}', value: 1}]

  - name: a port that no longer answers
    interval: 1m
    input_series:
      - {series: 'placement_checks_following{instance="a"}', values: 1x10 stale}
      - {series: 'placement_checks_last_look_timestamp_seconds{instance="a"}', values: 0+60x10 stale}
    promql_expr_test: [*not_looking]

  - name: a little GPU time, all of it wasted
    interval: 1m
    input_series:
      - {series: 'placement_checks_reserved_gpu_seconds_total{instance="a", part="idle"}', values: 0+6x90}
    promql_expr_test:
      - {expr: *firing, eval_time: 85m, exp_samples: []}
