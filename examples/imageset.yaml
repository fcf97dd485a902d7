# All edge nodes hold these images. The set is Ready although a few nodes are offline.
apiVersion: nodeward.dev/v1alpha1
kind: ImageSet
metadata:
  name: shop
spec:
  images:
    - registry.example.com/shop/prices:2.0
    - registry.example.com/shop/signage:7.1
  labelSelector:
    matchLabels:
      node-role.kubernetes.io/edge: ""
  minCurrent: "95%"
