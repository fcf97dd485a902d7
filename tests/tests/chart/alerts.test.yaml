# Unit tests of the chart's alert rules, for `promtool test rules`.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a job that stops moving is reported after an hour, until it ends
    interval: 1m
    input_series:
      - series: nodeward_job_progress_timestamp_seconds{controller="prepull", name="stuck", pod="a"}
        values: 0+0x70 stale
      - series: nodeward_job_progress_timestamp_seconds{controller="upgrade", name="moving", pod="a"}
        values: 0+60x80
    alert_rule_test:
      - {alertname: NodewardJobStalled, eval_time: 59m}
      - alertname: NodewardJobStalled
        eval_time: 62m
        exp_alerts:
          - exp_labels: {severity: warning, controller: prepull, name: stuck}
            exp_annotations:
              summary: The prepull job stuck has not moved for an hour.
              description: Run `kubectl nodeward status stuck` to see what it waits for.
      - {alertname: NodewardJobStalled, eval_time: 73m}

  - name: a rollback is reported for half an hour, and a restart is not one
    interval: 1m
    input_series:
      - series: nodeward_upgrade_rollbacks_total{pod="a"}
        values: 0+0x9 1+0x49 0+0x10
    alert_rule_test:
      - {alertname: NodewardUpgradeRolledBack, eval_time: 9m}
      - alertname: NodewardUpgradeRolledBack
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A node has rolled its upgrade back.
              description: The node's entry in the status of its NodeUpgradeJob gives the cause.
      - {alertname: NodewardUpgradeRolledBack, eval_time: 45m}
      - {alertname: NodewardUpgradeRolledBack, eval_time: 65m}

  - name: a fuse that keeps failing is reported, and one that recovers is not
    interval: 1m
    input_series:
      - series: nodeward_fuse_healthy{kind="AlluxioRuntime", runtime_namespace="ml", runtime="down"}
        values: 1 0+0x10
      - series: nodeward_fuse_healthy{kind="AlluxioRuntime", runtime_namespace="ml", runtime="blip"}
        values: 1 0 0 0 1+0x7
    alert_rule_test:
      - {alertname: NodewardFuseUnhealthy, eval_time: 3m}
      - alertname: NodewardFuseUnhealthy
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, kind: AlluxioRuntime, runtime_namespace: ml, runtime: down}
            exp_annotations:
              summary: A fuse of AlluxioRuntime ml/down is failing.
              description: The runtime's FusesHealthy condition names the Pods and their nodes.

  - name: dead mounts are reported after a minute, and those that only may be dead are not
    interval: 1m
    input_series:
      - series: nodeward_fuse_consumers{kind="ThinRuntime", runtime_namespace="ml", runtime="data", mount="dead"}
        values: 0 2 2 2 0 0
      - series: nodeward_fuse_consumers{kind="ThinRuntime", runtime_namespace="ml", runtime="other", mount="maybe_dead"}
        values: 3+0x5
    alert_rule_test:
      - {alertname: NodewardDeadMounts, eval_time: 1m}
      - alertname: NodewardDeadMounts
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, kind: ThinRuntime, runtime_namespace: ml, runtime: data}
            exp_annotations:
              summary: Pods have lost their mounts of ThinRuntime ml/data.
              description: Run `kubectl nodeward fuses data -n ml` to see them, and add `--restart-consumers` to mend them.
      - {alertname: NodewardDeadMounts, eval_time: 5m}

  - name: a Domain with no usable node is reported for as long as that lasts, unless it never had a node
    interval: 1m
    input_series:
      - {series: 'nodeward_domain_nodes{domain="full", state="ready"}', values: 0+0x20 1+0x200}
      - {series: 'nodeward_domain_nodes{domain="full", state="unschedulable"}', values: 1+0x20 0+0x200}
      - {series: 'nodeward_domain_nodes{domain="emptied", state="ready"}', values: 1+0x30 0+0x180 stale}
      - {series: 'nodeward_domain_nodes{domain="master", state="ready"}', values: 0+0x220}
      - {series: 'nodeward_domain_nodes{domain="half", state="ready"}', values: 1+0x220}
      - {series: 'nodeward_domain_nodes{domain="half", state="unknown"}', values: 1+0x220}
    alert_rule_test:
      - {alertname: NodewardDomainUnusable, eval_time: 4m}
      - alertname: NodewardDomainUnusable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, domain: full}
            exp_annotations:
              summary: No node of the Domain full takes work.
              description: Run `kubectl nodeward domains full` on the Domain's cluster to see why.
      - {alertname: NodewardDomainUnusable, eval_time: 25m}
      - alertname: NodewardDomainUnusable
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: critical, domain: emptied}
            exp_annotations:
              summary: No node of the Domain emptied takes work.
              description: Run `kubectl nodeward domains emptied` on the Domain's cluster to see why.
      - {alertname: NodewardDomainUnusable, eval_time: 215m}

  - name: a cluster of Domains that is lost, or was never reached, is reported
    interval: 1m
    input_series:
      - {series: nodeward_domain_connected, values: 1 0+0x7 1 stale}
      - {series: 'nodeward_controller_failing{controller="domain-status"}', values: 0+0x14 1+0x10}
      - {series: 'nodeward_controller_failing{controller="prepull"}', values: 1+0x25}
    alert_rule_test:
      - alertname: NodewardDomainsUnwatched
        eval_time: 7m
        exp_alerts: &unwatched
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: nodeward cannot watch the cluster that has Kuscia's Domains.
              description: What it says of them is out of date. Its log gives the cause.
      - {alertname: NodewardDomainsUnwatched, eval_time: 14m}
      - {alertname: NodewardDomainsUnwatched, eval_time: 22m, exp_alerts: *unwatched}

  - name: a handover is quiet, but replicas that all stand by or are gone are reported
    interval: 1m
    input_series:
      - series: nodeward_leader{pod="a"}
        values: 1+0x4 stale
      - series: nodeward_leader{pod="b"}
        values: 0+0x5 1+0x9 0+0x9 stale
    alert_rule_test:
      - {alertname: NodewardNoLeader, eval_time: 5m}
      - {alertname: NodewardNoLeader, eval_time: 14m}
      - alertname: NodewardNoLeader
        eval_time: 23m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of nodeward leads.
              description: Jobs stand still, and nodes in mid-upgrade roll back when their commitWithin is over.
      - {alertname: NodewardNoLeader, eval_time: 40m, exp_alerts: *no-leader}
