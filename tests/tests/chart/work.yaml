# Work for every controller, chosen to need as many of their permissions as possible.
apiVersion: v1
kind: Secret
metadata: {name: registry, namespace: shop}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example": {"username": "shop", "password": "secret"}}}'
---
apiVersion: v1
kind: Pod
metadata: {name: workload, namespace: shop}
spec:
  nodeName: busy
  containers: [{name: web, image: registry.example/web:1}]
---
apiVersion: nodeward.dev/v1alpha1
kind: RolloutPolicy
metadata: {name: drain}
spec: {soak: 0s, drain: {force: true}}
---
apiVersion: operations.kubeedge.io/v1alpha2
kind: ImagePrePullJob
metadata: {name: pull}
spec:
  imagePrePullTemplate:
    nodeNames: [busy]
    images: [registry.example/web:2]
    imageSecrets: shop/registry
---
apiVersion: operations.kubeedge.io/v1alpha2
kind: ImagePrePullJob
metadata: {name: stalls}
spec:
  imagePrePullTemplate:
    nodeNames: [silent]
    images: [registry.example/web:2]
---
apiVersion: operations.kubeedge.io/v1alpha2
kind: NodeUpgradeJob
metadata:
  name: drain-and-upgrade
  annotations: {nodeward.dev/policy: drain}
spec:
  nodeNames: [busy]
  version: v1.34.1
  image: registry.example/kubelet
---
apiVersion: data.fluid.io/v1alpha1
kind: AlluxioRuntime
metadata: {name: data}
spec: {}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: data-fuse}
spec:
  selector: {matchLabels: {role: fuse}}
  template:
    metadata: {labels: {role: fuse}}
    spec:
      nodeSelector: {fluid.io/f-default-data: "true"}
      containers: [{name: fuse, image: registry.example/fuse:1}]
---
apiVersion: kuscia.secretflow/v1alpha1
kind: Domain
metadata: {name: shop}
spec: {}
