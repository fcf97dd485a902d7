# A Prometheus rule file. The chart wraps the groups of the enabled controllers in a PrometheusRule.
#
# `max_over_time(...[5m])` bridges a restart of the controller, during which its series are absent.
# Without it, each restart would end the alert and start its `for` again.
groups:
  - name: nodeward
    rules:
      - alert: NodewardNoLeader
        expr: absent(nodeward_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica of nodeward leads.
          description: Jobs stand still, and nodes in mid-upgrade roll back when their commitWithin is over.
          runbook: docs/alerts.md#nodewardnoleader

  - name: nodeward-jobs
    rules:
      - alert: NodewardJobStalled
        # A job has no such series once it has ended, or while it waits on purpose.
        expr: time() - max by (controller, name) (nodeward_job_progress_timestamp_seconds) > 3600
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.controller }} job {{ $labels.name }} has not moved for an hour.
          description: Run `kubectl nodeward status {{ $labels.name }}` to see what it waits for.
          runbook: docs/alerts.md#nodewardjobstalled

      - alert: NodewardReleaseStalled
        # Without the reason, whose change must not end the alert.
        expr: max by (kind, name) (max_over_time(nodeward_desired_stalled[5m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.name }} is stalled, and needs a person.
          description: Run `kubectl nodeward status {{ $labels.name }}` to see the cause.
          runbook: docs/alerts.md#nodewardreleasestalled

      - alert: NodewardApprovalWaiting
        expr: max by (kind, name, wave) (max_over_time(nodeward_awaiting_approval[5m]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Wave {{ $labels.wave }} of the {{ $labels.kind }} {{ $labels.name }} has waited an hour for approval.
          description: Look at `kubectl nodeward status {{ $labels.name }}`. If all is well, run `kubectl nodeward approve {{ $labels.name }} --wave {{ $labels.wave }}`.
          runbook: docs/alerts.md#nodewardapprovalwaiting

      - alert: NodewardVetoForgotten
        expr: max by (node) (max_over_time(nodeward_node_vetoed[5m]))
        for: 1d
        labels:
          severity: warning
          veto: annotation
        annotations:
          summary: The node {{ $labels.node }} has had a veto for a day, and gets no upgrade and no pre-pull.
          description: Run `kubectl nodeward why {{ $labels.node }}`. If the veto is no longer meant, run `kubectl annotate node {{ $labels.node }} nodeward.dev/not-now-`.
          runbook: docs/alerts.md#nodewardvetoforgotten

  - name: nodeward-upgrade
    rules:
      - alert: NodewardNodeNeedsAttention
        expr: max by (node) (max_over_time(nodeward_node_needs_attention[5m]))
        labels:
          severity: critical
        annotations:
          summary: The node {{ $labels.node }} could not roll back, or has not come back from its upgrade.
          description: Run `kubectl nodeward why {{ $labels.node }}` to see the cause, and what to run on the node.
          runbook: docs/alerts.md#nodewardnodeneedsattention

      - alert: NodewardVetoForgotten
        # The file is seen only while the node's window is open, so a `for` of a day might never be
        # over. This asks whether it holds the same rollout now as it did over a day ago.
        expr: |
          max by (node) (
            max by (kind, name, node) (max_over_time(nodeward_node_vetoed_on_host[5m]))
            and on (kind, name, node) max_over_time(nodeward_node_vetoed_on_host[7d] offset 1d)
          )
        labels:
          severity: warning
          veto: file
        annotations:
          summary: The file /etc/nodeward/not-now on {{ $labels.node }} has held up a change for over a day.
          description: Ask the people at the site. If the veto is no longer meant, run `sudo rm /etc/nodeward/not-now` on {{ $labels.node }}.
          runbook: docs/alerts.md#nodewardvetoforgotten

      - alert: NodewardUpgradeRolledBack
        expr: sum(increase(nodeward_upgrade_rollbacks_total[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A node has rolled its upgrade back.
          description: The node's entry in the status of its NodeUpgradeJob gives the cause.
          runbook: docs/alerts.md#nodewardupgraderolledback

  - name: nodeward-fuse-label
    rules:
      - alert: NodewardFuseUnhealthy
        expr: min by (kind, runtime_namespace, runtime) (nodeward_fuse_healthy) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A fuse of {{ $labels.kind }} {{ $labels.runtime_namespace }}/{{ $labels.runtime }} is failing.
          description: The runtime's FusesHealthy condition names the Pods and their nodes.
          runbook: docs/alerts.md#nodewardfuseunhealthy

      - alert: NodewardDeadMounts
        expr: max by (kind, runtime_namespace, runtime) (nodeward_fuse_consumers{mount="dead"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Pods have lost their mounts of {{ $labels.kind }} {{ $labels.runtime_namespace }}/{{ $labels.runtime }}.
          description: Run `kubectl nodeward fuses {{ $labels.runtime }} -n {{ $labels.runtime_namespace }}` to see them, and add `--restart-consumers` to mend them.
          runbook: docs/alerts.md#nodewarddeadmounts

  - name: nodeward-domain-status
    rules:
      - alert: NodewardDomainUnusable
        # A Domain that never had a node, such as a master's own, is left out. One whose last node
        # was deleted stays in, since the alert then rests on itself.
        expr: |
          max by (domain) (nodeward_domain_nodes{state="ready"}) == 0
          and on (domain) (max_over_time(nodeward_domain_nodes[1h]) > 0 or ALERTS{alertname="NodewardDomainUnusable"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No node of the Domain {{ $labels.domain }} takes work.
          description: Run `kubectl nodeward domains {{ $labels.domain }}` on the Domain's cluster to see why.
          runbook: docs/alerts.md#nodewarddomainunusable

      - alert: NodewardDomainsUnwatched
        expr: min(nodeward_domain_connected) == 0 or max(nodeward_controller_failing{controller="domain-status"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: nodeward cannot watch the cluster that has Kuscia's Domains.
          description: What it says of them is out of date. Its log gives the cause.
          runbook: docs/alerts.md#nodewarddomainsunwatched
