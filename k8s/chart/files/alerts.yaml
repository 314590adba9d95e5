# A Prometheus rule file, and also the spec of a PrometheusRule. docs/runbooks.md has a section for each alert.
groups:
  - name: gpuward
    rules:
      - alert: GpuwardControllerDown
        expr: absent(gpuward_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No controller leads, so nodes are neither held nor released."
          runbook: docs/runbooks.md#gpuwardcontrollerdown
      - alert: GpuwardBreakerOpen
        expr: max by (pool) (gpuward_breaker_open) == 1
        labels: {severity: critical}
        annotations:
          summary: "The breaker of pool {{ $labels.pool }} is open, so no disruptive repair starts."
          runbook: docs/runbooks.md#gpuwardbreakeropen
      - alert: GpuwardTemporalUnreachable
        expr: sum(rate(gpuward_errors_total{cause="temporal"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nodes need a workflow and Temporal does not answer, so none is repaired or released."
          runbook: docs/runbooks.md#gpuwardtemporalunreachable
      - alert: GpuwardNodeNeedsHuman
        expr: max by (pool) (gpuward_nodes{phase="NeedsHuman"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of pool {{ $labels.pool }} need a person: {{ $value }}."
          runbook: docs/runbooks.md#gpuwardnodeneedshuman
      - alert: GpuwardAgentsMissing
        expr: max by (pool) (gpuward_agents_missing) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ready nodes of pool {{ $labels.pool }} have no working agent, so their faults go unseen: {{ $value }}."
          runbook: docs/runbooks.md#gpuwardagentsmissing
      - alert: GpuwardNodesBlind
        expr: max by (pool, source) (gpuward_nodes_blind) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Agents in pool {{ $labels.pool }} cannot read the source {{ $labels.source }}, so faults go unseen: {{ $value }}."
          runbook: docs/runbooks.md#gpuwardnodesblind
      - alert: GpuwardApprovalWaiting
        expr: max by (pool) (gpuward_waiting_for_person{reason="ApprovalNeeded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Repairs in pool {{ $labels.pool }} wait for approval: {{ $value }}."
          runbook: docs/runbooks.md#gpuwardapprovalwaiting
      - alert: GpuwardNodeStuck
        expr: max by (pool, reason) (gpuward_waiting_for_person{reason=~"DrainBlocked|CertificationFailed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nodes of pool {{ $labels.pool }} wait for something outside gpuward ({{ $labels.reason }}): {{ $value }}."
          runbook: docs/runbooks.md#gpuwardnodestuck
      - alert: GpuwardPoolNeedsHuman
        expr: max by (pool, reason) (gpuward_waiting_for_person{reason=~"ReadinessLost|PortsLost|RolloutPaused|NoNodeBlamed|BurnInStopped"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} needs a person for more than one node ({{ $labels.reason }})."
          runbook: docs/runbooks.md#gpuwardpoolneedshuman
      - alert: GpuwardBudgetExhausted
        expr: max by (pool) (gpuward_budget_in_use) >= (max by (pool) (gpuward_budget_limit) > 0)
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "The disruption budget of pool {{ $labels.pool }} has been full for two hours."
          runbook: docs/runbooks.md#gpuwardbudgetexhausted
      - alert: GpuwardErrors
        expr: sum by (cause) (increase(gpuward_errors_total{cause!="temporal"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The controller has had errors of cause {{ $labels.cause }} within the hour."
          runbook: docs/runbooks.md#gpuwarderrors
      - alert: GpuwardCertificationUnreadable
        expr: sum by (cause) (increase(gpuward_certification_errors_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A certification result could not be read or judged ({{ $labels.cause }})."
          runbook: docs/runbooks.md#gpuwardcertificationunreadable
      - alert: GpuwardNotificationsFailing
        expr: sum(increase(gpuward_notifications_total{outcome="failed"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The webhook does not take notifications."
          runbook: docs/runbooks.md#gpuwardnotificationsfailing
