# An account for domain-status in the cluster that has the Domains, such as Kuscia's own k3s.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeward-domains, namespace: kube-system}
---
# Kubernetes fills in the account's token and the cluster's CA.
apiVersion: v1
kind: Secret
metadata:
  name: nodeward-domains
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: nodeward-domains}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeward-domains}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [kuscia.secretflow], resources: [domains], verbs: [list, watch]}
  - {apiGroups: [kuscia.secretflow], resources: [domains/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeward-domains}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeward-domains}
subjects: [{kind: ServiceAccount, name: nodeward-domains, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeward-domains, namespace: kube-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kuscia-controller-manager]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeward-domains, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeward-domains}
subjects: [{kind: ServiceAccount, name: nodeward-domains, namespace: kube-system}]
