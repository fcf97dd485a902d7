# A user who may see Nodes, and what is in one namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: narrow}
rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: narrow}
roleRef: {kind: ClusterRole, name: narrow}
subjects: [{kind: User, name: narrow}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: narrow, namespace: narrow}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: narrow}]
