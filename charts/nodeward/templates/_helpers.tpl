{{- define "nodeward.selectorLabels" -}}
app.kubernetes.io/name: nodeward
app.kubernetes.io/component: controller
{{- end }}

{{- define "nodeward.labels" -}}
{{ include "nodeward.selectorLabels" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nodeward.image" -}}
{{- with .Values.image -}}
{{ required "set image.repository to where `cargo xtask image --push` put the image" .repository -}}
:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}
{{- end }}

{{/* The names of the enabled controllers, as --controllers takes them. */}}
{{- define "nodeward.controllers" -}}
{{- $names := list }}
{{- range $key, $controller := .Values.controllers }}
  {{- if $controller.enabled }}{{ $names = append $names (kebabcase $key) }}{{ end }}
{{- end }}
{{- required "enable at least one of the controllers" (join "," $names) }}
{{- end }}

{{/* The Secret with the kubeconfig of domain-status, if it works on another cluster. */}}
{{- define "nodeward.domainSecret" -}}
{{- with .Values.controllers.domainStatus }}{{ if .enabled }}{{ .kubeconfigSecret | default "" }}{{ end }}{{ end }}
{{- end }}

{{/* The launcher's flags, as a JSON object. */}}
{{- define "nodeward.flags" -}}
{{- $fence := .Values.eligibleNodes }}
{{- if not (kindIs "string" $fence) }}
  {{- $fence = ternary "node-role.kubernetes.io/edge" "" (eq .Values.platform "kubeedge") }}
{{- end }}
{{- $flags := dict
  "controllers" (include "nodeward.controllers" .)
  "namespace" .Release.Namespace
  "eligible-nodes" $fence
  "leader-elect" .Values.leaderElection
  "admin-addr" (printf "%s:8080" (ternary "[::]" "0.0.0.0" .Values.ipv6))
  "log-format" .Values.logFormat }}
{{- with .Values.controllers }}
  {{- if or .prepull.enabled .upgrade.enabled }}
    {{- $_ := set $flags "task-pods" (toJson (omit $.Values.taskPods "max")) }}
    {{- with $.Values.image.pullSecrets }}{{ $_ = set $flags "runner-pull-secrets" (join "," .) }}{{ end }}
    {{- $_ = set $flags "max-task-pods" (int $.Values.taskPods.max | toString) }}
    {{- /* `helm upgrade --reuse-values` from release 0.1 brings no history. */}}
    {{- range $name, $value := $.Values.history }}
      {{- $_ = set $flags (print "history-" $name) (ternary $value (int $value | toString) (kindIs "string" $value)) }}
    {{- end }}
    {{- with $.Values.gateEndpoints }}
      {{- $endpoints := list }}
      {{- range $index, $entry := . }}
        {{- $endpoint := dict "url" $entry.url }}
        {{- if $entry.caSecret }}{{ $_ = set $endpoint "caFile" (printf "/etc/nodeward/gates/%d/ca.crt" $index) }}{{ end }}
        {{- if $entry.tokenSecret }}{{ $_ = set $endpoint "tokenFile" (printf "/etc/nodeward/gates/%d/token" $index) }}{{ end }}
        {{- $endpoints = append $endpoints $endpoint }}
      {{- end }}
      {{- $_ = set $flags "gate-endpoints" (toJson $endpoints) }}
    {{- end }}
    {{- $_ = set $flags "runner-image" ($.Values.runnerImage | default (include "nodeward.image" $)) }}
    {{- with $.Values.runtimeSocket }}{{ $_ = set $flags "runtime-socket" . }}{{ end }}
  {{- end }}
  {{- if and .prepull.enabled .prepull.maxHeldPercent }}
    {{- $_ := set $flags "max-held-percent" (int .prepull.maxHeldPercent | toString) }}
  {{- end }}
  {{- if and .prepull.enabled .prepull.secretNamespaces }}
    {{- $_ := set $flags "secret-namespaces" (join "," .prepull.secretNamespaces) }}
  {{- end }}
  {{- if and .upgrade.enabled .upgrade.payloadRepositories }}
    {{- $_ := set $flags "payload-repositories" (join "," .upgrade.payloadRepositories) }}
  {{- end }}
  {{- if and .upgrade.enabled .upgrade.requireDigest }}
    {{- $_ := set $flags "require-digest" true }}
  {{- end }}
  {{- if and .upgrade.enabled .upgrade.allowConfigKeys }}
    {{- $_ := set $flags "allow-config-keys" (join "," .upgrade.allowConfigKeys) }}
  {{- end }}
  {{- if and .upgrade.enabled .upgrade.allowFilePaths }}
    {{- $_ := set $flags "allow-file-paths" (join "," .upgrade.allowFilePaths) }}
  {{- end }}
  {{- if and .upgrade.enabled .upgrade.allowReboot }}
    {{- $_ := set $flags "allow-reboot" true }}
  {{- end }}
  {{- if .fuseLabel.enabled }}
    {{- $_ := set $flags "fuse-status" .fuseLabel.status }}
    {{- $_ = set $flags "fuse-cleanup" .fuseLabel.cleanup }}
    {{- $_ = set $flags "fuse-orphan-grace" .fuseLabel.orphanGrace }}
  {{- end }}
{{- end }}
{{- toJson $flags }}
{{- end }}
