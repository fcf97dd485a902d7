# For k3s agents, with the payload that k3s publishes. It is tested only against a stand-in:
# see docs/host-changes.md.
apiVersion: nodeward.dev/v1alpha1
kind: UpgradeProfile
metadata:
  name: k3s
spec:
  unit: k3s-agent.service
  agent: /opt/k3s
  launcher: true
  links:
    - /var/lib/rancher/k3s/data/current
    - /var/lib/rancher/k3s/data/previous
  config:
    - path: /etc/rancher/k3s/config.yaml
    - path: /etc/rancher/k3s/config.yaml.d/*.yaml
    - path: /etc/rancher/k3s/registries.yaml
  backup:
    - {path: /var/lib/kubelet/*_state, optional: true}
  trial: {args: [--version], printsVersion: true}
  health:
    httpGet: {port: 10248, path: /healthz}
    startWithin: 5m
---
apiVersion: nodeward.dev/v1alpha1
kind: HostRelease
metadata:
  name: k3s
spec:
  labelSelector: {}
  profile: k3s
  version: v1.33.4+k3s2
  image: rancher/k3s-upgrade
