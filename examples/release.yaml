# The nodes of the site south run this version, also those that join later. To go back, revert the edit.
apiVersion: nodeward.dev/v1alpha1
kind: HostRelease
metadata:
  name: south
spec:
  version: v1.21.1
  labelSelector:
    matchLabels:
      example.org/site: south
  policy: careful
  concurrency: 4
