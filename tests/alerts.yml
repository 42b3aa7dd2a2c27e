# For `promtool test rules`. Each hold is one way of being idle or not.
rule_files: [../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="0", hold="a1", user="alice", name="notebook"}
        values: 0x40 0.9 0x90
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="1", hold="b1", user="bob", name="training"}
        values: 0.9x130
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="1", hold="b2", inside="b1", user="bob", name="part"}
        values: 0x130
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="2", hold="c1", user="carol", name="young"}
        values: _x40 0x30 stale
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="3", hold="d1", user="dan", name="ended"}
        values: 0x62 stale
      - series: gpulock_hold_utilisation_ratio{instance="n1", gpu="4", hold="e1", user="eve", name="resumed"}
        values: 0x62 0.9x70
    alert_rule_test:
      - eval_time: 59m
        alertname: GpuHeldAndIdle
      - eval_time: 70m
        alertname: GpuHeldAndIdle
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, gpu: "0", hold: a1, user: alice, name: notebook}
            exp_annotations:
              summary: alice's notebook has held GPU 0 of n1 for an hour without using it
              description: Ask alice to end hold a1. `gpulock status` names its process.
