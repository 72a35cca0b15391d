# Alert rules for the metrics of `placement-checks inspect --follow`. Copy this file, set the limits to your taste, and
# name it under `rule_files` in prometheus.yml.
#
# A command that is killed leaves its last figures in its file. So a rule about the present also asks for a recent look.
groups:
  - name: placement-checks
    rules:
      - alert: PlacementChecksNotLooking
        expr: >-
          time() - placement_checks_last_look_timestamp_seconds > 120
          or (max_over_time(placement_checks_following[1h]) unless placement_checks_following)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} no longer looks at its Ray cluster, so no other alert about it can fire."

      - alert: PlacementChecksPartlyBlind
        expr: >-
          placement_checks_observation_gaps > 0
          and on (job, instance) time() - placement_checks_last_look_timestamp_seconds <= 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Some node, card or worker cannot be observed. `placement-checks inspect` says which."

      - alert: PlacementCheckFailing
        expr: >-
          placement_checks_check_failing == 1
          and on (job, instance) time() - placement_checks_last_look_timestamp_seconds <= 120
        labels: {severity: critical}
        annotations:
          summary: "The check {{ $labels.check }} fails. `placement-checks inspect` names the workers."

      - alert: ReservedGpuIdle
        expr: >-
          placement_checks_holder_idle_seconds > 900
          and on (job, instance) time() - placement_checks_last_look_timestamp_seconds <= 120
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.holder }} of job {{ $labels.ray_job }} has kept a GPU idle for over 15 minutes."

      # Unknown time counts as busy. The second half keeps quiet about less than half a GPU.
      - alert: ReservedGpusMostlyWasted
        expr: >-
          sum without (part) (rate(placement_checks_reserved_gpu_seconds_total{part=~"empty|starting|idle"}[1h]))
          > 0.7 * sum without (part) (rate(placement_checks_reserved_gpu_seconds_total[1h]))
          and sum without (part) (rate(placement_checks_reserved_gpu_seconds_total[1h])) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Over 70% of the reserved GPU time of the last hour was not busy."

      # A large sweep's trials wait their turn for hours, and that is no fault.
      - alert: RayRequestStuck
        expr: >-
          placement_checks_longest_wait_seconds{reason!="turn"} > 600
          and on (job, instance) time() - placement_checks_last_look_timestamp_seconds <= 120
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A request has waited for over 10 minutes, for the reason {{ $labels.reason }}."
