groups:
- name: dgd-admission
  rules:
  - alert: DynamoGraphShedsLoad
    # This takes the greater of two counts. The first count misses refusals with an unusual HTTP
    # code. The second misses refusals by the router's queue, and a migrated request that finds no
    # other worker. The frontends of a lower class are left out, because refusals are normal there.
    expr: |
      sum by (namespace, dgd) (
        max by (namespace, dgd, dgd_component) (
          sum by (namespace, dgd, dgd_component) (
            rate(dynamo_frontend_requests_total{dgd!="", error_type=~"overload|unavailable"}[5m])
          )
          or label_replace(
            sum by (namespace, dgd, dgd_component) (
              rate(dynamo_frontend_model_rejection_total{dgd!=""}[5m])
            ),
            "count", "second", "", ""
          )
        )
        unless on (namespace, dgd, dgd_component) label_replace(
          label_replace(dgd_admission_live_frontend_class{highest="false"}, "dgd", "$1", "graph", "(.*)"),
          "dgd_component", "$1", "component", "(.*)"
        )
      )
      / sum by (namespace, dgd) (
        rate(dynamo_frontend_requests_started_total{dgd!=""}[5m])
        unless on (namespace, dgd, dgd_component) label_replace(
          label_replace(dgd_admission_live_frontend_class{highest="false"}, "dgd", "$1", "graph", "(.*)"),
          "dgd_component", "$1", "component", "(.*)"
        )
      )
      > 0.05
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: DGD {{ $labels.namespace }}/{{ $labels.dgd }} rejects {{ $value | humanizePercentage }} of its requests.
      description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
  - alert: DynamoPoolQueuesTooLong
    expr: |
      sum by (namespace, dgd, dgd_component) (
        avg_over_time(dynamo_backend_admission_request_queue_count{dgd!=""}[5m])
      )
      / sum by (namespace, dgd, dgd_component) (
        rate(dynamo_backend_admission_request_admit_total{dgd!=""}[5m])
      )
      > 10
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Requests wait {{ $value | humanizeDuration }} at the gate of {{ $labels.namespace }}/{{ $labels.dgd }}/{{ $labels.dgd_component }}.
      description: Requests wait in the gate's queue so long that they will be late. Lower `queueLimit` or add replicas.
  - alert: DynamoPoolIsUnprotected
    expr: max by (namespace, graph, component) (dgd_admission_pool_protected) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Pool {{ $labels.namespace }}/{{ $labels.graph }}/{{ $labels.component }} has no limit, and Live does not protect it.
      description: Under overload the pool will answer every request too late. Run `dgd-admission status -A --unprotected`.
  - alert: DgdAdmissionCannotSetThresholds
    expr: max by (namespace, graph) (dgd_admission_live_unreachable_frontends) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Live cannot reach {{ $value }} frontends of DGD {{ $labels.namespace }}/{{ $labels.graph }}.
      description: Those frontends keep their last thresholds. The policy's condition `Tuning` gives the cause.
  - alert: DynamoGraphMissesItsObjective
    # The error budget is the share of admitted requests that the percentile allows to be late. The
    # long window shows that the budget burns, and the short window that it still does. clamp_max
    # lets the alert fire for a low percentile, and the minimum count keeps a near-idle graph quiet.
    expr: |
      (
        sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[1h]))
        / (
          sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[1h]))
          + sum by (namespace, graph, model, class) (increase(dgd_admission_live_on_time_requests_total[1h]))
        )
        > on (namespace, graph) group_left () clamp_max(
          4 * (1 - max by (namespace, graph) (last_over_time(dgd_admission_live_objective_percentile[5m])) / 100),
          0.75
        )
      )
      and
      (
        sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[5m]))
        / (
          sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[5m]))
          + sum by (namespace, graph, model, class) (increase(dgd_admission_live_on_time_requests_total[5m]))
        )
        > on (namespace, graph) group_left () clamp_max(
          4 * (1 - max by (namespace, graph) (last_over_time(dgd_admission_live_objective_percentile[5m])) / 100),
          0.75
        )
      )
      and sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[1h])) >= 20
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: DGD {{ $labels.namespace }}/{{ $labels.graph }} misses its objective{{ with $labels.model }} for {{ . }}{{ end }}{{ with $labels.class }} in the class {{ . }}{{ end }}.
      description: In the last hour {{ $value | humanizePercentage }} of the admitted requests were late. Run `dgd-admission status` for the cause.
  - alert: DynamoGraphBurnsItsErrorBudget
    # Like the alert above, but for a slower burn. Live steers to the percentile, so overload alone
    # gives a burn rate of about 1.
    expr: |
      (
        sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[6h]))
        / (
          sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[6h]))
          + sum by (namespace, graph, model, class) (increase(dgd_admission_live_on_time_requests_total[6h]))
        )
        > on (namespace, graph) group_left () clamp_max(
          2 * (1 - max by (namespace, graph) (last_over_time(dgd_admission_live_objective_percentile[5m])) / 100),
          0.6
        )
      )
      and
      (
        sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[30m]))
        / (
          sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[30m]))
          + sum by (namespace, graph, model, class) (increase(dgd_admission_live_on_time_requests_total[30m]))
        )
        > on (namespace, graph) group_left () clamp_max(
          2 * (1 - max by (namespace, graph) (last_over_time(dgd_admission_live_objective_percentile[5m])) / 100),
          0.6
        )
      )
      and sum by (namespace, graph, model, class) (increase(dgd_admission_live_late_requests_total[6h])) >= 60
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: DGD {{ $labels.namespace }}/{{ $labels.graph }} burns its error budget{{ with $labels.model }} for {{ . }}{{ end }}{{ with $labels.class }} in the class {{ . }}{{ end }}.
      description: In the last six hours {{ $value | humanizePercentage }} of the admitted requests were late. Run `dgd-admission report` for the worst hours.
  - alert: DynamoThresholdsSetByOthers
    expr: sum by (namespace, graph) (increase(dgd_admission_live_foreign_writes_total[10m])) > 0
    labels: {severity: warning}
    annotations:
      summary: Somebody else sets busy thresholds on DGD {{ $labels.namespace }}/{{ $labels.graph }}.
      description: Live overwrites those thresholds within a second. Block clients from the route /busy_threshold.
  - alert: DgdAdmissionTuningStopped
    expr: |
      max by (namespace, reason) (dgd_admission_tuned_policies{
        reason=~"NotTunable|FrontendUnreachable|WorkersStuck|WorkerUnresponsive|RequestsFailing|ForeignThresholds|LoopFailing|ObjectiveNotHeld|StepsReverted|PrometheusNotConfigured|PrometheusUnavailable"
      }) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Tuning has stopped with {{ $labels.reason }}.
      description: The limits stay as they are. The policy's condition `Tuning` gives the cause.
  - alert: DgdAdmissionHasNoLeader
    expr: max by (namespace) (dgd_admission_leader) == 0 or absent(dgd_admission_leader)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of dgd-admission holds the Lease.
      description: Nothing is reconciled. If no replica runs, writes to DGDs and policies fail too.
  - alert: DgdAdmissionCertificateExpires
    expr: min by (namespace) (dgd_admission_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The webhook's certificate expires within a week.
      description: Once the certificate expires, writes to DGDs and policies fail. Find out why it was not renewed.
