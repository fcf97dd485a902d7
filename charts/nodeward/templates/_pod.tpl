{{/* What the Pods of the controller and of the uninstall hook share. */}}
{{- define "nodeward.pod" -}}
serviceAccountName: nodeward
enableServiceLinks: false
terminationGracePeriodSeconds: 10
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") (default dict .Values.nodeSelector) | toYaml | nindent 2 }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
affinity:
  {{- if .Values.affinity }}
  {{- toYaml .Values.affinity | nindent 2 }}
  {{- else }}
  {{- if eq .Values.platform "kubeedge" }}
  # A Pod on an edge node cannot reach the API server.
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: node-role.kubernetes.io/edge, operator: DoesNotExist}
  {{- end }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "nodeward.selectorLabels" . | nindent 14 }}
  {{- end }}
{{- end }}

{{- define "nodeward.container" -}}
image: {{ include "nodeward.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: NODEWARD_NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  {{- range $flag, $value := include "nodeward.flags" . | fromJson }}
  - name: NODEWARD_{{ $flag | upper | replace "-" "_" }}
    {{- /* The kubelet expands $(NAME) and turns $$ into $. */}}
    value: {{ toString $value | replace "$" "$$" | quote }}
  {{- end }}
  {{- with .Values.logLevel }}
  - name: RUST_LOG
    value: {{ quote . }}
  {{- end }}
resources: {{- toYaml (default dict .Values.resources) | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}
