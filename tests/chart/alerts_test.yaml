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
        description: The queue holds requests that will be late. Lower `queueLimit` or add replicas.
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
        description: After that, writes to DGDs and policies fail. Check what should have renewed it.
- name: a live graph that is out of reach, late and written to; one that holds is quiet
  interval: 1m
  input_series:
  - {series: 'dgd_admission_live_unreachable_frontends{namespace="a", graph="bad"}', values: 2+0x20}
  - {series: 'dgd_admission_live_unreachable_frontends{namespace="a", graph="good"}', values: 0+0x20}
  - {series: 'dgd_admission_live_foreign_writes_total{namespace="a", graph="bad"}', values: 0+1x20}
  - {series: 'dgd_admission_live_foreign_writes_total{namespace="a", graph="good"}', values: 3+0x20}
  - {series: 'dgd_admission_live_itl_seconds{namespace="a", graph="bad", model="m"}', values: 0.2+0x20}
  - {series: 'dgd_admission_live_ttft_seconds{namespace="a", graph="bad", model="m"}', values: 0.5+0x20}
  - {series: 'dgd_admission_live_objective_seconds{namespace="a", graph="bad", latency="itl"}', values: 0.1+0x20}
  - {series: 'dgd_admission_live_objective_seconds{namespace="a", graph="bad", latency="ttft"}', values: 1+0x20}
  alert_rule_test:
  - alertname: DgdAdmissionCannotSetThresholds
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, severity: warning}
      exp_annotations:
        summary: Live cannot reach 2 frontends of DGD a/bad.
        description: They keep their last thresholds. The policy's condition `Tuning` gives the cause.
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, latency: itl, severity: warning}
      exp_annotations:
        summary: DGD a/bad misses its itl objective.
        description: Live cannot hold it. Run `dgd-admission status` for the cause.
  - alertname: DynamoThresholdsSetByOthers
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: bad, severity: warning}
      exp_annotations:
        summary: Somebody else sets busy thresholds on DGD a/bad.
        description: Live overwrites them within a second. Keep clients from the route /busy_threshold.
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
        summary: Pool a/bad/decode has neither a limit nor Live.
        description: Under overload it will answer everyone too late. Run `dgd-admission status -A --unprotected`.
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
- name: each class and each model is compared with its own objective, and with no other
  interval: 1m
  input_series:
  - series: 'dgd_admission_live_objective_seconds{namespace="a", graph="classes", latency="ttft"}'
    values: 1+0x20
  - series: 'dgd_admission_live_ttft_seconds{namespace="a", graph="classes", model="m"}'
    values: 4+0x20
  - series: 'dgd_admission_live_class_ttft_seconds{namespace="a", graph="classes", model="m", class="chat"}'
    values: 0.8+0x20
  - series: 'dgd_admission_live_class_objective_seconds{namespace="a", graph="classes", model="m", class="chat", latency="ttft"}'
    values: 0.5+0x20
  - series: 'dgd_admission_live_class_ttft_seconds{namespace="a", graph="classes", model="m", class="batch"}'
    values: 5+0x20
  - series: 'dgd_admission_live_class_objective_seconds{namespace="a", graph="classes", model="m", class="batch", latency="ttft"}'
    values: 30+0x20
  - series: 'dgd_admission_live_objective_seconds{namespace="a", graph="models", latency="itl"}'
    values: 0.1+0x20
  - series: 'dgd_admission_live_itl_seconds{namespace="a", graph="models", model="small"}'
    values: 0.05+0x20
  - series: 'dgd_admission_live_model_objective_seconds{namespace="a", graph="models", model="small", latency="itl"}'
    values: 0.02+0x20
  - series: 'dgd_admission_live_itl_seconds{namespace="a", graph="models", model="large"}'
    values: 0.3+0x20
  - series: 'dgd_admission_live_model_objective_seconds{namespace="a", graph="models", model="large", latency="itl"}'
    values: 0.4+0x20
  - series: 'dgd_admission_live_itl_seconds{namespace="a", graph="models", model="usual"}'
    values: 0.09+0x20
  alert_rule_test:
  - alertname: DynamoGraphMissesItsObjective
    eval_time: 15m
    exp_alerts:
    - exp_labels: {namespace: a, graph: classes, model: m, class: chat, latency: ttft, severity: warning}
      exp_annotations:
        summary: DGD a/classes misses its ttft objective for m in the class chat.
        description: Live cannot hold it. Run `dgd-admission status` for the cause.
    - exp_labels: {namespace: a, graph: models, model: small, latency: itl, severity: warning}
      exp_annotations:
        summary: DGD a/models misses its itl objective for small.
        description: Live cannot hold it. Run `dgd-admission status` for the cause.
