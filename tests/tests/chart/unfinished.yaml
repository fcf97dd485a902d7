# Work that cannot end by itself, and a Pod that stands for the controller's.
apiVersion: v1
kind: Pod
metadata:
  name: controller
  namespace: nodeward
  labels: {app.kubernetes.io/name: nodeward, app.kubernetes.io/component: controller}
spec:
  containers: [{name: nodeward, image: registry.example/nodeward:1}]
---
apiVersion: v1
kind: Secret
metadata: {name: registry, namespace: shop}
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example": {"username": "shop", "password": "secret"}}}'
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
---
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  nodeName: draining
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
    nodeNames: [silent]
    images: [registry.example/web:2]
    imageSecrets: shop/registry
---
apiVersion: operations.kubeedge.io/v1alpha2
kind: NodeUpgradeJob
metadata:
  name: upgrade
  annotations: {nodeward.dev/policy: drain}
spec:
  nodeNames: [swapping, draining, queued]
  concurrency: 2
  version: v1.34.1
  image: registry.example/kubelet
