# make test-alerts runs these. Each alert is quiet beside series that look alike, and then fires.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuward_leader{instance="a"}', values: 1+0x9 0+0x20}
      - {series: 'gpuward_leader{instance="b"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: GpuwardControllerDown, eval_time: 12m}
      - alertname: GpuwardControllerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No controller leads, so nodes are neither held nor released."
              runbook: docs/runbooks.md#gpuwardcontrollerdown
  - interval: 1m
    input_series:
      - {series: 'gpuward_breaker_open{pool="h100"}', values: 0+0x9 1+0x20}
      - {series: 'gpuward_breaker_open{pool="a100"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: GpuwardBreakerOpen, eval_time: 9m}
      - alertname: GpuwardBreakerOpen
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, pool: h100}
            exp_annotations:
              summary: "The breaker of pool h100 is open, so no disruptive repair starts."
              runbook: docs/runbooks.md#gpuwardbreakeropen
  - interval: 1m
    input_series:
      - {series: 'gpuward_errors_total{cause="temporal"}', values: 0 0 9+0x10 9+20x20}
      - {series: 'gpuward_errors_total{cause="hold"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: GpuwardTemporalUnreachable, eval_time: 8m}
      - alertname: GpuwardTemporalUnreachable
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Nodes need a workflow and Temporal does not answer, so none is repaired or released."
              runbook: docs/runbooks.md#gpuwardtemporalunreachable
  - interval: 1m
    input_series:
      - {series: 'gpuward_nodes{pool="h100", phase="NeedsHuman"}', values: 0+0x9 2+0x20}
      - {series: 'gpuward_nodes{pool="h100", phase="Repairing"}', values: 5+0x30}
    alert_rule_test:
      - {alertname: GpuwardNodeNeedsHuman, eval_time: 12m}
      - alertname: GpuwardNodeNeedsHuman
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: "Nodes of pool h100 need a person: 2."
              runbook: docs/runbooks.md#gpuwardnodeneedshuman
  - interval: 1m
    input_series:
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="ApprovalNeeded"}', values: 0+0x9 2+0x20}
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="NeedsHuman"}', values: 5+0x30}
    alert_rule_test:
      - {alertname: GpuwardApprovalWaiting, eval_time: 20m}
      - alertname: GpuwardApprovalWaiting
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: "Repairs in pool h100 wait for approval: 2."
              runbook: docs/runbooks.md#gpuwardapprovalwaiting
  - interval: 1m
    input_series:
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="DrainBlocked"}', values: 0+0x9 1+0x20}
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="ApprovalNeeded"}', values: 5+0x30}
    alert_rule_test:
      - {alertname: GpuwardNodeStuck, eval_time: 20m}
      - alertname: GpuwardNodeStuck
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100, reason: DrainBlocked}
            exp_annotations:
              summary: "Nodes of pool h100 wait for something outside gpuward (DrainBlocked): 1."
              runbook: docs/runbooks.md#gpuwardnodestuck
  - interval: 1m
    input_series:
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="RolloutPaused"}', values: 0+0x9 1+0x20}
      - {series: 'gpuward_waiting_for_person{pool="h100", reason="ApprovalNeeded"}', values: 5+0x30}
    alert_rule_test:
      - {alertname: GpuwardPoolNeedsHuman, eval_time: 12m}
      - alertname: GpuwardPoolNeedsHuman
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100, reason: RolloutPaused}
            exp_annotations:
              summary: "Pool h100 needs a person for more than one node (RolloutPaused)."
              runbook: docs/runbooks.md#gpuwardpoolneedshuman
  - interval: 1m
    input_series:
      - {series: 'gpuward_budget_in_use{pool="h100"}', values: 2+0x9 3+0x130}
      - {series: 'gpuward_budget_limit{pool="h100"}', values: 3+0x140}
      - {series: 'gpuward_budget_in_use{pool="empty"}', values: 0+0x140}
      - {series: 'gpuward_budget_limit{pool="empty"}', values: 0+0x140}
    alert_rule_test:
      - {alertname: GpuwardBudgetExhausted, eval_time: 125m}
      - alertname: GpuwardBudgetExhausted
        eval_time: 131m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: "The disruption budget of pool h100 has been full for two hours."
              runbook: docs/runbooks.md#gpuwardbudgetexhausted
  - interval: 1m
    input_series:
      - {series: 'gpuward_errors_total{cause="setting"}', values: 0+0x9 1+0x20}
      - {series: 'gpuward_errors_total{cause="temporal"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: GpuwardErrors, eval_time: 9m}
      - alertname: GpuwardErrors
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cause: setting}
            exp_annotations:
              summary: "The controller has had errors of cause setting within the hour."
              runbook: docs/runbooks.md#gpuwarderrors
  - interval: 1m
    input_series:
      - {series: 'gpuward_certification_errors_total{cause="not_gzip"}', values: 0+0x9 1+0x20}
      - {series: 'gpuward_certification_errors_total{cause="missing"}', values: 4+0x30}
    alert_rule_test:
      - {alertname: GpuwardCertificationUnreadable, eval_time: 9m}
      - alertname: GpuwardCertificationUnreadable
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, cause: not_gzip}
            exp_annotations:
              summary: "A certification result could not be read or judged (not_gzip)."
              runbook: docs/runbooks.md#gpuwardcertificationunreadable
  - interval: 1m
    input_series:
      - {series: 'gpuward_notifications_total{outcome="failed"}', values: 0 0 3+0x12 3+1x20}
      - {series: 'gpuward_notifications_total{outcome="succeeded"}', values: 0+1x35}
    alert_rule_test:
      - {alertname: GpuwardNotificationsFailing, eval_time: 13m}
      - alertname: GpuwardNotificationsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The webhook does not take notifications."
              runbook: docs/runbooks.md#gpuwardnotificationsfailing
  - interval: 1m
    input_series:
      - {series: 'gpuward_agents_missing{pool="h100"}', values: 0+0x9 3+0x30}
      - {series: 'gpuward_agents_missing{pool="upgrading"}', values: 0+0x14 9+0x9 0+0x15}
    alert_rule_test:
      - {alertname: GpuwardAgentsMissing, eval_time: 24m}
      - alertname: GpuwardAgentsMissing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100}
            exp_annotations:
              summary: "Ready nodes of pool h100 have no working agent, so their faults go unseen: 3."
              runbook: docs/runbooks.md#gpuwardagentsmissing
  - interval: 1m
    input_series:
      - {series: 'gpuward_nodes_blind{pool="h100", source="gpus"}', values: 0+0x9 2+0x30}
      - {series: 'gpuward_nodes_blind{pool="h100", source="service"}', values: 0+0x14 9+0x9 0+0x15}
    alert_rule_test:
      - {alertname: GpuwardNodesBlind, eval_time: 24m}
      - alertname: GpuwardNodesBlind
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, pool: h100, source: gpus}
            exp_annotations:
              summary: "Agents in pool h100 cannot read the source gpus, so faults go unseen: 2."
              runbook: docs/runbooks.md#gpuwardnodesblind
