{{- /* Sorts the rules of the enabled controllers by where they apply; "" is the whole cluster. */}}
{{- $declared := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $parts := append (include "nodeward.controllers" . | splitList ",") "base" }}
{{- if include "nodeward.domainSecret" . }}{{ $parts = without $parts "domain-status" }}{{ end }}
{{- if .Values.leaderElection }}{{ $parts = append $parts "election" }}{{ end }}
{{- with .Values.controllers.fuseLabel }}
  {{- if and .enabled (eq .status "own") }}{{ $parts = append $parts "fuse-label-own" }}{{ end }}
  {{- if and .enabled (eq .cleanup "remove") }}{{ $parts = append $parts "fuse-label-remove" }}{{ end }}
{{- end }}
{{- $places := dict }}
{{- range $parts }}
  {{- range $rule := get $declared . }}
    {{- $namespaces := get (dict
      "Cluster" (list "")
      "OwnNamespace" (list $.Release.Namespace)
      "SecretNamespaces" (default list $.Values.controllers.prepull.secretNamespaces)
      "Namespace" (list $rule.namespace)) $rule.scope }}
    {{- range $namespaces }}
      {{- $rules := append (get $places . | default list) (omit $rule "scope" "namespace") }}
      {{- $_ := set $places . (uniq $rules) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- /* The rules for objects that only the chart knows by name. */}}
{{- if or .Values.controllers.prepull.enabled .Values.controllers.upgrade.enabled }}
  {{- $rules := append (get $places .Release.Namespace) (dict "apiGroups" (list "apps")
    "resources" (list "deployments/scale") "resourceNames" (list "nodeward") "verbs" (list "patch")) }}
  {{- with .Values.image.pullSecrets }}
    {{- $rules = append $rules (dict "apiGroups" (list "")
      "resources" (list "secrets") "resourceNames" . "verbs" (list "get")) }}
  {{- end }}
  {{- $_ := set $places .Release.Namespace $rules }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodeward
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodeward.labels" . | nindent 4 }}
{{- range $namespace, $rules := $places }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $metadata := dict "name" "nodeward" "labels" (include "nodeward.labels" $ | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: nodeward
subjects:
  - kind: ServiceAccount
    name: nodeward
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
