# A runtime as Fluid lays it out, with bindfs as the daemon. A local volume stands in for Fluid's CSI
# plugin: the kubelet binds the daemon's mount into each Pod, as the plugin does. Its path
# exists only while the daemon runs. Fluid, too, has attributes cached for two hours.
apiVersion: data.fluid.io/v1alpha1
kind: CacheRuntime
metadata: {name: data}
spec: {}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: data-client}
spec:
  selector: {matchLabels: {role: fuse}}
  template:
    metadata: {labels: {role: fuse}}
    spec:
      nodeSelector: {fluid.io/f-default-data: "true"}
      containers:
        - name: fuse
          image: IMAGE
          command: [/bin/busybox, sh, -c]
          args:
            - |
              /bin/busybox mknod /dev/fuse c 10 229
              /bin/busybox umount -l /runtime-mnt/data
              /bin/busybox mkdir -p /runtime-mnt/data
              exec /usr/bin/bindfs -f -o attr_timeout=7200 /source /runtime-mnt/data
          readinessProbe:
            exec: {command: [/bin/busybox, cat, /runtime-mnt/data/files/sample]}
            periodSeconds: 1
          securityContext: {privileged: true}
          volumeMounts: [{name: mounts, mountPath: /runtime-mnt, mountPropagation: Bidirectional}]
      volumes: [{name: mounts, hostPath: {path: /runtime-mnt, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: default-data}
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Gi}
  claimRef: {namespace: default, name: data}
  local: {path: /runtime-mnt/data/files}
  nodeAffinity:
    required:
      nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/os, operator: Exists}]}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Gi}}
  volumeName: default-data
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train}
spec:
  selector: {matchLabels: {app: train}}
  template:
    metadata: {labels: {app: train}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: train
          image: IMAGE
          command: [/bin/busybox, sh, -c, "while :; do /bin/busybox cat /data/sample; /bin/busybox sleep 1; done"]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
