# One till, then up to 40% of them, then the rest. A person starts each wave after the first.
apiVersion: nodeward.dev/v1alpha1
kind: RolloutPolicy
metadata:
  name: shops
spec:
  waves: [1, "40%"]
  soak: 2s
  approval: Manual
  onFailure: Pause
  topology:
    - label: example.org/site
      maxUnavailable: 1
  # All day, since the demo may run at any hour. A real shop would have its night here.
  windows:
    - {start: "00:00", end: "00:00", timeZoneLabel: example.org/time-zone}
  waitForOffline: 14d
---
apiVersion: nodeward.dev/v1alpha1
kind: HostRelease
metadata:
  name: tills
spec:
  version: v1.22.0
  labelSelector:
    matchLabels: {example.org/role: till}
  policy: shops
  concurrency: 6
---
apiVersion: nodeward.dev/v1alpha1
kind: HostRelease
metadata:
  name: kiosks
spec:
  version: v1.23.0
  labelSelector:
    matchLabels: {example.org/role: kiosk}
  policy: shops
---
apiVersion: nodeward.dev/v1alpha1
kind: ImageSet
metadata:
  name: spring-menu
spec:
  images:
    - registry.example.com/shop/menu:5.0
  labelSelector:
    matchLabels: {example.org/role: kiosk}
