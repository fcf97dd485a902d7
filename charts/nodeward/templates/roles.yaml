{{- /* ClusterRoles for people. The chart binds none of them, and none reads Secrets. */}}
{{- $wanted := .Values.roles | default (dict "create" true) }}
{{- $controllers := .Values.controllers }}
{{- $read := list "get" "list" "watch" }}
{{- $nodes := dict "apiGroups" (list "") "resources" (list "nodes") "verbs" $read }}
{{- $roles := dict }}

{{- if and $wanted.create (or $controllers.prepull.enabled $controllers.upgrade.enabled) }}
  {{- $viewer := list $nodes
    (dict "apiGroups" (list "operations.kubeedge.io") "verbs" $read
      "resources" (list "configupdatejobs" "imageprepulljobs" "nodeupgradejobs"))
    (dict "apiGroups" (list "nodeward.dev") "verbs" $read
      "resources" (list "hostreleases" "imagesets" "noderollouts" "noderolloutslices" "rolloutactions" "rolloutpolicies" "upgradeprofiles"))
    (dict "apiGroups" (list "coordination.k8s.io") "verbs" (list "list" "watch")
      "resources" (list "leases") "resourceNames" (list "nodeward")) }}
  {{- $onCall := append $viewer
    (dict "apiGroups" (list "nodeward.dev") "resources" (list "rolloutactions") "verbs" (list "create")) }}

  {{- /* Where our upgrades are off, KubeEdge may run such a job, and that is root on the nodes. */}}
  {{- $jobs := list }}
  {{- $ours := list "rolloutpolicies" }}
  {{- if $controllers.prepull.enabled }}
    {{- $jobs = append $jobs "imageprepulljobs" }}
    {{- $ours = append $ours "imagesets" }}
  {{- end }}
  {{- if $controllers.upgrade.enabled }}
    {{- $jobs = concat $jobs (list "configupdatejobs" "nodeupgradejobs") }}
    {{- $ours = append $ours "hostreleases" }}
  {{- end }}
  {{- $write := list "create" "patch" "update" }}
  {{- $releaser := concat $onCall (list
    (dict "apiGroups" (list "operations.kubeedge.io") "resources" $jobs "verbs" $write)
    (dict "apiGroups" (list "nodeward.dev") "resources" $ours "verbs" $write)) }}
  {{- $roles = dict "viewer" $viewer "on-call" $onCall "releaser" $releaser }}
{{- end }}

{{- /* These two can show secrets, so they are roles of their own, which must be asked for. */}}
{{- if $wanted.fuseViewer }}
  {{- $runtimes := list }}
  {{- range get (.Files.Get "files/rules.yaml" | fromYaml) "fuse-label" }}
    {{- if and (has "data.fluid.io" .apiGroups) (has "list" .verbs) }}{{ $runtimes = concat $runtimes .resources }}{{ end }}
  {{- end }}
  {{- $_ := set $roles "fuse-viewer" (list $nodes
    (dict "apiGroups" (list "") "resources" (list "persistentvolumes" "pods") "verbs" (list "list"))
    (dict "apiGroups" (list "apps") "resources" (list "daemonsets") "verbs" (list "list"))
    (dict "apiGroups" (list "data.fluid.io") "resources" $runtimes "verbs" (list "list"))) }}
{{- end }}
{{- if $wanted.domainViewer }}
  {{- $_ := set $roles "domain-viewer" (list $nodes
    (dict "apiGroups" (list "kuscia.secretflow") "resources" (list "domains") "verbs" (list "list"))) }}
{{- end }}

{{- range $name, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodeward-{{ $name }}
  labels: {{- include "nodeward.labels" $ | nindent 4 }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
