# A download that never ends.
apiVersion: operations.kubeedge.io/v1alpha2
kind: ImagePrePullJob
metadata: {name: downloads}
spec:
  imagePrePullTemplate:
    nodeNames: [thin]
    images: [registry.example/endless:1]
