# Alerts on the metrics of `gpulock status --prometheus`. List this file under Prometheus's `rule_files`.
groups:
  - name: gpulock
    rules:
      - alert: GpuHeldAndIdle
        # The mean keeps one short burst from ending the alert. The last two terms ask that the hold
        # is still there, and already was an hour ago.
        expr: >
          avg_over_time(gpulock_hold_utilisation_ratio{inside=""}[1h]) < 0.02
          and gpulock_hold_utilisation_ratio
          and gpulock_hold_utilisation_ratio offset 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.user }}'s {{ $labels.name }} has held GPU {{ $labels.gpu }} of {{ $labels.instance }} for an hour without using it"
          description: "Ask {{ $labels.user }} to end hold {{ $labels.hold }}. `gpulock status` names its process."
