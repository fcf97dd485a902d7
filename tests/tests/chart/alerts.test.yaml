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
              runbook: docs/alerts.md#nodewardjobstalled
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
              runbook: docs/alerts.md#nodewardupgraderolledback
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
              runbook: docs/alerts.md#nodewardfuseunhealthy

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
              runbook: docs/alerts.md#nodewarddeadmounts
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
              runbook: docs/alerts.md#nodewarddomainunusable
      - {alertname: NodewardDomainUnusable, eval_time: 25m}
      - alertname: NodewardDomainUnusable
        eval_time: 200m
        exp_alerts:
          - exp_labels: {severity: critical, domain: emptied}
            exp_annotations:
              summary: No node of the Domain emptied takes work.
              description: Run `kubectl nodeward domains emptied` on the Domain's cluster to see why.
              runbook: docs/alerts.md#nodewarddomainunusable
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
              runbook: docs/alerts.md#nodewarddomainsunwatched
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
              runbook: docs/alerts.md#nodewardnoleader
      - {alertname: NodewardNoLeader, eval_time: 40m, exp_alerts: *no-leader}

  - name: a stalled release is reported through a restart and a change of its reason, and a short stall is not
    interval: 1m
    input_series:
      - series: nodeward_desired_stalled{kind="HostRelease", name="agent", reason="NodesFailed", pod="a"}
        values: 1+0x8 stale
      - series: nodeward_desired_stalled{kind="HostRelease", name="agent", reason="RolledBack", pod="b"}
        values: _x12 1+0x18 stale
      - series: nodeward_desired_stalled{kind="ImageSet", name="brief", reason="Held", pod="a"}
        values: 1+0x7 stale
    alert_rule_test:
      - {alertname: NodewardReleaseStalled, eval_time: 14m}
      - alertname: NodewardReleaseStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, kind: HostRelease, name: agent}
            exp_annotations:
              summary: The HostRelease agent is stalled, and needs a person.
              description: Run `kubectl nodeward status agent` to see the cause.
              runbook: docs/alerts.md#nodewardreleasestalled
      - {alertname: NodewardReleaseStalled, eval_time: 36m}

  - name: an approval is reported after an hour, and each wave has an hour of its own
    interval: 1m
    input_series:
      - series: nodeward_awaiting_approval{kind="NodeUpgradeJob", name="slow", wave="2", pod="a"}
        values: 1+0x30 stale
      - series: nodeward_awaiting_approval{kind="NodeUpgradeJob", name="slow", wave="2", pod="b"}
        values: _x33 1+0x37 stale
      - series: nodeward_awaiting_approval{kind="ImageSet", name="brisk", wave="2", pod="a"}
        values: 1+0x30 stale
      - series: nodeward_awaiting_approval{kind="ImageSet", name="brisk", wave="3", pod="b"}
        values: _x33 1+0x37 stale
    alert_rule_test:
      - {alertname: NodewardApprovalWaiting, eval_time: 59m}
      - alertname: NodewardApprovalWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, kind: NodeUpgradeJob, name: slow, wave: "2"}
            exp_annotations:
              summary: Wave 2 of the NodeUpgradeJob slow has waited an hour for approval.
              description: Look at `kubectl nodeward status slow`. If all is well, run `kubectl nodeward approve slow --wave 2`.
              runbook: docs/alerts.md#nodewardapprovalwaiting
      - {alertname: NodewardApprovalWaiting, eval_time: 76m}

  - name: a node that needs attention is reported at once, and through a restart, until it is mended
    interval: 1m
    input_series:
      - {series: 'nodeward_node_needs_attention{controller="upgrade", node="till-7", pod="a"}', values: _x5 1+0x5 stale}
      - {series: 'nodeward_node_needs_attention{controller="upgrade", node="till-7", pod="b"}', values: _x14 1+0x6 stale}
    alert_rule_test:
      - {alertname: NodewardNodeNeedsAttention, eval_time: 4m}
      - alertname: NodewardNodeNeedsAttention
        eval_time: 5m
        exp_alerts: &attention
          - exp_labels: {severity: critical, node: till-7}
            exp_annotations:
              summary: The node till-7 could not roll back, or has not come back from its upgrade.
              description: Run `kubectl nodeward why till-7` to see the cause, and what to run on the node.
              runbook: docs/alerts.md#nodewardnodeneedsattention
      - {alertname: NodewardNodeNeedsAttention, eval_time: 13m, exp_alerts: *attention}
      - {alertname: NodewardNodeNeedsAttention, eval_time: 26m}

  - name: an annotation that vetoes is reported once after a day, and vetoes that follow each other are not
    interval: 2m
    input_series:
      - {series: 'nodeward_node_vetoed{controller="prepull", node="till-7", pod="a"}', values: 1+0x300 stale}
      - {series: 'nodeward_node_vetoed{controller="prepull", node="till-7", pod="b"}', values: _x302 1+0x448 stale}
      - {series: 'nodeward_node_vetoed{controller="upgrade", node="till-7", pod="b"}', values: _x302 1+0x448 stale}
      - {series: 'nodeward_node_vetoed{controller="upgrade", node="early", pod="a"}', values: 1+0x400 stale}
      - {series: 'nodeward_node_vetoed{controller="upgrade", node="late", pod="b"}', values: _x390 1+0x400}
    alert_rule_test:
      - {alertname: NodewardVetoForgotten, eval_time: 23h59m}
      - alertname: NodewardVetoForgotten
        eval_time: 24h1m
        exp_alerts:
          - exp_labels: {severity: warning, veto: annotation, node: till-7}
            exp_annotations:
              summary: The node till-7 has had a veto for a day, and gets no upgrade and no pre-pull.
              description: Run `kubectl nodeward why till-7`. If the veto is no longer meant, run `kubectl annotate node till-7 nodeward.dev/not-now-`.
              runbook: docs/alerts.md#nodewardvetoforgotten
      - {alertname: NodewardVetoForgotten, eval_time: 25h6m}

  - name: a file that vetoes one release in two nightly windows is reported in the second
    interval: 2m
    input_series:
      - series: nodeward_node_vetoed_on_host{kind="HostRelease", name="agent", node="till-7", pod="a"}
        values: 1+0x60 stale
      - series: nodeward_node_vetoed_on_host{kind="HostRelease", name="agent", node="till-7", pod="b"}
        values: _x720 1+0x30 stale
      - series: nodeward_node_vetoed_on_host{kind="NodeUpgradeJob", name="monday", node="till-8", pod="a"}
        values: 1+0x60 stale
      - series: nodeward_node_vetoed_on_host{kind="NodeUpgradeJob", name="tuesday", node="till-8", pod="b"}
        values: _x720 1+0x30 stale
    alert_rule_test:
      - {alertname: NodewardVetoForgotten, eval_time: 1h}
      - alertname: NodewardVetoForgotten
        eval_time: 24h10m
        exp_alerts:
          - exp_labels: {severity: warning, veto: file, node: till-7}
            exp_annotations:
              summary: The file /etc/nodeward/not-now on till-7 has held up a change for over a day.
              description: Ask the people at the site. If the veto is no longer meant, run `sudo rm /etc/nodeward/not-now` on till-7.
              runbook: docs/alerts.md#nodewardvetoforgotten
      - {alertname: NodewardVetoForgotten, eval_time: 25h6m}
