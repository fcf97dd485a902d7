{{- $labels := merge (include "nodeward.labels" . | fromYaml) (default dict .Values.monitoring.labels) }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodeward.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A Pod with a failing controller is not ready, and its metrics matter most.
  publishNotReadyAddresses: true
  selector: {{- include "nodeward.selectorLabels" . | nindent 4 }}
  ports:
    - {name: admin, port: 8080, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nodeward.selectorLabels" . | nindent 6 }}
  endpoints:
    - {port: admin, path: /metrics}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- $controllers := .Values.controllers }}
{{- $isWanted := dict
  "nodeward" true
  "nodeward-jobs" (or $controllers.prepull.enabled $controllers.upgrade.enabled)
  "nodeward-upgrade" $controllers.upgrade.enabled
  "nodeward-fuse-label" $controllers.fuseLabel.enabled
  "nodeward-domain-status" $controllers.domainStatus.enabled }}
{{- $groups := list }}
{{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
  {{- if get $isWanted .name }}{{ $groups = append $groups . }}{{ end }}
{{- end }}
{{- with $url := .Values.monitoring.manualUrl }}
  {{- range $groups }}
    {{- range .rules }}
      {{- $section := trimPrefix "docs/" .annotations.runbook }}
      {{- $_ := set .annotations "runbook_url" (printf "%s/%s" (trimSuffix "/" $url) $section) }}
    {{- end }}
  {{- end }}
{{- end }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $forSidecar := .Values.monitoring.dashboardLabels | default (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodeward-dashboard
  namespace: {{ .Values.monitoring.dashboardNamespace | default .Release.Namespace | quote }}
  labels: {{- merge (include "nodeward.labels" . | fromYaml) $forSidecar | toYaml | nindent 4 }}
data:
  nodeward.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
