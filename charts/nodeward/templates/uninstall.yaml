{{- /* `helm template` looks nothing up. Its output goes to kubectl, which would run the hook at once. */}}
{{- $isRelease := lookup "v1" "ServiceAccount" .Release.Namespace "" }}
{{- if and $isRelease (or .Values.controllers.prepull.enabled .Values.controllers.upgrade.enabled) }}
{{- $labels := merge (dict "app.kubernetes.io/component" "uninstall" "sidecar.istio.io/inject" "false") (include "nodeward.labels" . | fromYaml) }}
# Without this, an uninstall in mid-job would leave nodes claimed and cordoned, and logins copied.
apiVersion: batch/v1
kind: Job
metadata:
  name: nodeward-uninstall
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  # A hook that Helm has given up on must not stop the controller later.
  activeDeadlineSeconds: 290
  template:
    metadata:
      labels: {{- merge $labels (default dict .Values.podLabels) | toYaml | nindent 8 }}
      {{- /* A mesh's sidecar would keep the Job from ending. */}}
      annotations: {{- merge (dict "linkerd.io/inject" "disabled") (default dict .Values.podAnnotations) | toYaml | nindent 8 }}
    spec:
      {{- include "nodeward.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: nodeward
          args: [--uninstall]
          {{- include "nodeward.container" . | nindent 10 }}
{{- end }}
