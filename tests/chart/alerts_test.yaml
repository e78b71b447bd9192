rule_files: [../../charts/dgd-admission/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: shedding in any form counts once; a few rejections and no traffic are quiet
  interval: 1m
  input_series:
  - {series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="busy"}', values: 0+600x30}
  - {series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="busy"}', values: 0+60x30}
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="busy", error_type="overload"}'
    values: 0+60x30
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="busy", error_type="unavailable"}'
    values: 0+90x30
  - {series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="router"}', values: 0+600x30}
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="router", error_type="overload"}'
    values: 0+120x30
  - {series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="odd-code"}', values: 0+600x30}
  - {series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="odd-code"}', values: 0+60x30}
  - {series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="calm"}', values: 0+600x30}
  - {series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="calm"}', values: 0+6x30}
  - {series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="idle"}', values: 9+0x30}
  - {series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="idle"}', values: 9+0x30}
  alert_rule_test:
  - {alertname: DynamoGraphShedsLoad, eval_time: 10m}
  - alertname: DynamoGraphShedsLoad
    eval_time: 25m
    exp_alerts:
    - exp_labels: {namespace: a, dgd: busy, severity: warning}
      exp_annotations:
        summary: DGD a/busy rejects 25% of its requests.
        description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
    - exp_labels: {namespace: a, dgd: router, severity: warning}
      exp_annotations:
        summary: DGD a/router rejects 20% of its requests.
        description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
    - exp_labels: {namespace: a, dgd: odd-code, severity: warning}
      exp_annotations:
        summary: DGD a/odd-code rejects 10% of its requests.
        description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
- name: a long queue
  interval: 1m
  input_series:
  - series: 'dynamo_backend_admission_request_queue_count{namespace="a", dgd="g", dgd_component="decode"}'
    values: 128+0x30
  - series: 'dynamo_backend_admission_request_admit_total{namespace="a", dgd="g", dgd_component="decode"}'
    values: 0+240x30
  - series: 'dynamo_backend_admission_request_queue_count{namespace="a", dgd="g", dgd_component="prefill"}'
    values: 2+0x30
  - series: 'dynamo_backend_admission_request_admit_total{namespace="a", dgd="g", dgd_component="prefill"}'
    values: 0+240x30
  alert_rule_test:
  - alertname: DynamoPoolQueuesTooLong
    eval_time: 20m
    exp_alerts:
    - exp_labels: {namespace: a, dgd: g, dgd_component: decode, severity: warning}
      exp_annotations:
        summary: Requests wait 32s at the gate of a/g/decode.
        description: Requests wait in the gate's queue so long that they will be late. Lower `queueLimit` or add replicas.
- name: the operator
  interval: 1m
  input_series:
  - {series: 'dgd_admission_tuned_policies{namespace="o", reason="StepsReverted"}', values: 1+0x40}
  - {series: 'dgd_admission_tuned_policies{namespace="o", reason="NotTunable"}', values: 0+0x40}
  - {series: 'dgd_admission_tuned_policies{namespace="o", reason="Idle"}', values: 1+0x40}
  - {series: 'dgd_admission_leader{namespace="o", pod="a"}', values: 0+0x40}
  - {series: 'dgd_admission_leader{namespace="o", pod="b"}', values: 1+0x19 0+0x20}
  - series: 'dgd_admission_certificate_expiry_timestamp_seconds{namespace="o"}'
    values: 9000000+0x19 86400+0x20
  alert_rule_test:
  - {alertname: DgdAdmissionHasNoLeader, eval_time: 19m}
  - {alertname: DgdAdmissionCertificateExpires, eval_time: 19m}
  - alertname: DgdAdmissionTuningStopped
    eval_time: 35m
    exp_alerts:
    - exp_labels: {namespace: o, reason: StepsReverted, severity: warning}
      exp_annotations:
        summary: Tuning has stopped with StepsReverted.
        description: The limits stay as they are. The policy's condition `Tuning` gives the cause.
  - alertname: DgdAdmissionHasNoLeader
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: o, severity: critical}
      exp_annotations:
        summary: No replica of dgd-admission holds the Lease.
        description: Nothing is reconciled. If no replica runs, writes to DGDs and policies fail too.
  - alertname: DgdAdmissionCertificateExpires
    eval_time: 39m
    exp_alerts:
    - exp_labels: {namespace: o, severity: warning}
      exp_annotations:
        summary: The webhook's certificate expires within a week.
        description: Once the certificate expires, writes to DGDs and policies fail. Find out why it was not renewed.
- name: unreachable frontends and foreign thresholds fire, and a healthy graph under Live is quiet
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_unreachable_frontends{namespace="a", graph="bad"}', values: 2+0x20}
  - {series: 'dgd_admission_live_unreachable_frontends{namespace="a", graph="good"}', values: 0+0x20}
  - {series: 'dgd_admission_live_foreign_writes_total{namespace="a", graph="bad"}', values: 0+1x20}
  - {series: 'dgd_admission_live_foreign_writes_total{namespace="a", graph="good"}', values: 3+0x20}
  alert_rule_test:
  - alertname: DgdAdmissionCannotSetThresholds
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, severity: warning}
      exp_annotations:
        summary: Live cannot reach 2 frontends of DGD a/bad.
        description: Those frontends keep their last thresholds. The policy's condition `Tuning` gives the cause.
  - alertname: DynamoThresholdsSetByOthers
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, severity: warning}
      exp_annotations:
        summary: Somebody else sets busy thresholds on DGD a/bad.
        description: Live overwrites those thresholds within a second. Block clients from the route /busy_threshold.
- interval: 1m
  input_series:
  - {series: 'dgd_admission_pool_protected{namespace="a", graph="bad", component="decode"}', values: 0+0x40}
  - {series: 'dgd_admission_pool_protected{namespace="a", graph="new", component="decode"}', values: 0+0x5 1+0x35}
  alert_rule_test:
  - alertname: DynamoPoolIsUnprotected
    eval_time: 35m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, component: decode, severity: warning}
      exp_annotations:
        summary: Pool a/bad/decode has no limit, and Live does not protect it.
        description: Under overload the pool will answer every request too late. Run `dgd-admission status -A --unprotected`.
- name: a refused lower class is quiet, and its requests do not dilute the refusals of the highest
  interval: 1m
  input_series:
  - series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="fine", dgd_component="frontend"}'
    values: 0+600x20
  - series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="fine", dgd_component="frontend"}'
    values: 0+0x20
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="fine", dgd_component="frontend", error_type="overload"}'
    values: 0+0x20
  - series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="fine", dgd_component="batch"}'
    values: 0+6000x20
  - series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="fine", dgd_component="batch"}'
    values: 0+5400x20
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="fine", dgd_component="batch", error_type="overload"}'
    values: 0+5400x20
  - series: 'dgd_admission_live_frontend_class{namespace="a", graph="fine", component="frontend", class="chat", highest="true"}'
    values: 1+0x20
  - series: 'dgd_admission_live_frontend_class{namespace="a", graph="fine", component="batch", class="batch", highest="false"}'
    values: 1+0x20
  - series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="short", dgd_component="frontend"}'
    values: 0+600x20
  - series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="short", dgd_component="frontend"}'
    values: 0+60x20
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="short", dgd_component="frontend", error_type="overload"}'
    values: 0+60x20
  - series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="short", dgd_component="batch"}'
    values: 0+6000x20
  - series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="short", dgd_component="batch"}'
    values: 0+5400x20
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="short", dgd_component="batch", error_type="overload"}'
    values: 0+5400x20
  - series: 'dgd_admission_live_frontend_class{namespace="a", graph="short", component="frontend", class="chat", highest="true"}'
    values: 1+0x20
  - series: 'dgd_admission_live_frontend_class{namespace="a", graph="short", component="batch", class="batch", highest="false"}'
    values: 1+0x20
  - series: 'dynamo_frontend_requests_started_total{namespace="a", dgd="classless", dgd_component="batch"}'
    values: 0+6000x20
  - series: 'dynamo_frontend_model_rejection_total{namespace="a", dgd="classless", dgd_component="batch"}'
    values: 0+3000x20
  - series: 'dynamo_frontend_requests_total{namespace="a", dgd="classless", dgd_component="batch", error_type="overload"}'
    values: 0+3000x20
  alert_rule_test:
  - alertname: DynamoGraphShedsLoad
    eval_time: 20m
    exp_alerts:
    - exp_labels: {namespace: a, dgd: short, severity: warning}
      exp_annotations:
        summary: DGD a/short rejects 10% of its requests.
        description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
    - exp_labels: {namespace: a, dgd: classless, severity: warning}
      exp_annotations:
        summary: DGD a/classless rejects 50% of its requests.
        description: Run `dgd-admission recommend` to learn whether it needs other limits or more replicas.
- name: the same share late is a fast burn, a slow one or none, by the percentile
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="p99"}', values: 99+0x60}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="p99", model="m"}', values: 0+88x60}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="p99", model="m"}', values: 0+12x60}
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="p95"}', values: 95+0x60}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="p95", model="m"}', values: 0+88x60}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="p95", model="m"}', values: 0+12x60}
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="p90"}', values: 90+0x60}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="p90", model="m"}', values: 0+88x60}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="p90", model="m"}', values: 0+12x60}
  alert_rule_test:
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 1h
    exp_alerts:
    - exp_labels: {namespace: a, graph: p99, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/p99 misses its objective for m.
        description: In the last hour 12% of the admitted requests were late. Run `dgd-admission status` for the cause.
  - alertname: DynamoGraphBurnsItsErrorBudget
    eval_time: 1h
    exp_alerts:
    - exp_labels: {namespace: a, graph: p99, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/p99 burns its error budget for m.
        description: In the last six hours 12% of the admitted requests were late. Run `dgd-admission report` for the worst hours.
    - exp_labels: {namespace: a, graph: p95, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/p95 burns its error budget for m.
        description: In the last six hours 12% of the admitted requests were late. Run `dgd-admission report` for the worst hours.
- name: a low percentile can still fire
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="g"}', values: 50+0x30}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="g", model="m"}', values: 0+10x30}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="g", model="m"}', values: 0+90x30}
  alert_rule_test:
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/g misses its objective for m.
        description: In the last hour 90% of the admitted requests were late. Run `dgd-admission status` for the cause.
  - alertname: DynamoGraphBurnsItsErrorBudget
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/g burns its error budget for m.
        description: In the last six hours 90% of the admitted requests were late. Run `dgd-admission report` for the worst hours.
- name: a short spike is quiet, and an alert ends soon after its cause
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="spike"}', values: 95+0x120}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="spike", model="m"}', values: 0+100x60 6000+0x4 6100+100x55}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="spike", model="m"}', values: 0+0x60 100+100x4 500+0x55}
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="outage"}', values: 95+0x120}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="outage", model="m"}', values: 0+100x60 6000+0x29 6100+100x30}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="outage", model="m"}', values: 0+0x60 100+100x29 3000+0x30}
  alert_rule_test:
  - {alertname: DynamoGraphMissesItsObjective, eval_time: 66m}
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 90m
    exp_alerts:
    - exp_labels: {namespace: a, graph: outage, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/outage misses its objective for m.
        description: In the last hour 50% of the admitted requests were late. Run `dgd-admission status` for the cause.
  - {alertname: DynamoGraphMissesItsObjective, eval_time: 96m}
  - {alertname: DynamoGraphBurnsItsErrorBudget, eval_time: 120m}
- name: a few late requests on a near-idle graph are quiet, and so is no traffic
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="few"}', values: 99+0x420}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="few", model="m"}', values: 0+0x420}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="few", model="m"}', values: 0+0.15x420}
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="idle"}', values: 99+0x420}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="idle", model="m"}', values: 5+0x420}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="idle", model="m"}', values: 900+0x420}
  alert_rule_test:
  - {alertname: DynamoGraphMissesItsObjective, eval_time: 7h}
  - {alertname: DynamoGraphBurnsItsErrorBudget, eval_time: 7h}
- name: each class is evaluated alone, and refusals burn no budget
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="g"}', values: 95+0x30}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="g", model="m", class="chat"}', values: 0+30x30}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="g", model="m", class="chat"}', values: 0+10x30}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="g", model="m", class="batch"}', values: 0+990x30}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="g", model="m", class="batch"}', values: 0+10x30}
  - {series: 'dgd_admission_live_refused_requests_total{namespace="a", graph="g", model="m", class="batch", cause="objective"}', values: 0+900x30}
  alert_rule_test:
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, class: chat, severity: warning}
      exp_annotations:
        summary: DGD a/g misses its objective for m in the class chat.
        description: In the last hour 25% of the admitted requests were late. Run `dgd-admission status` for the cause.
  - alertname: DynamoGraphBurnsItsErrorBudget
    eval_time: 30m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, class: chat, severity: warning}
      exp_annotations:
        summary: DGD a/g burns its error budget for m in the class chat.
        description: In the last six hours 25% of the admitted requests were late. Run `dgd-admission report` for the worst hours.
- name: an alert lasts through a change of leader and a restart
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="g", pod="old"}', values: 95+0x20 stale}
  - {series: 'dgd_admission_live_objective_percentile{namespace="a", graph="g", pod="new"}', values: _x22 95+0x20}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="g", model="m", pod="old"}', values: 0+50x20 1000+0x4 0+0x15}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="g", model="m", pod="old"}', values: 0+50x20 1000+0x4 0+0x15}
  - {series: 'dgd_admission_live_on_time_requests_total{namespace="a", graph="g", model="m", pod="new"}', values: _x22 0+50x20}
  - {series: 'dgd_admission_live_late_requests_total{namespace="a", graph="g", model="m", pod="new"}', values: _x22 0+50x20}
  alert_rule_test:
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 23m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/g misses its objective for m.
        description: In the last hour 50% of the admitted requests were late. Run `dgd-admission status` for the cause.
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 35m
    exp_alerts:
    - exp_labels: {namespace: a, graph: g, model: m, severity: warning}
      exp_annotations:
        summary: DGD a/g misses its objective for m.
        description: In the last hour 50% of the admitted requests were late. Run `dgd-admission status` for the cause.
