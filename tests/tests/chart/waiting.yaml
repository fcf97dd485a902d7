# Work that waits for a person.
apiVersion: nodeward.dev/v1alpha1
kind: RolloutPolicy
metadata: {name: ask}
spec: {waves: [1], approval: Manual}
---
apiVersion: operations.kubeedge.io/v1alpha2
kind: ImagePrePullJob
metadata:
  name: asks
  annotations: {nodeward.dev/policy: ask}
spec:
  imagePrePullTemplate:
    nodeNames: [first, second]
    images: [registry.example/web:3]
---
apiVersion: nodeward.dev/v1alpha1
kind: ImageSet
metadata: {name: held}
spec:
  labelSelector: {}
  images: [registry.example/web:3]
  policy: missing
---
apiVersion: nodeward.dev/v1alpha1
kind: HostRelease
metadata: {name: agent}
spec:
  labelSelector: {matchLabels: {staff: says-no}}
  version: v1.33.5
  image: registry.example/kubelet
  policy: drain
