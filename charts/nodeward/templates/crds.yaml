{{- /* Templates rather than the crds/ folder, which would overwrite KubeEdge's job CRDs. */}}
{{- $files := list }}
{{- $ownJobs := eq .Values.platform "kubernetes" }}
{{- with .Values.controllers }}
  {{- if or .prepull.enabled .upgrade.enabled }}{{ $files = concat $files (list "noderollouts" "noderolloutslices" "rolloutpolicies" "rolloutactions") }}{{ end }}
  {{- if .upgrade.enabled }}{{ $files = concat $files (list "hostreleases" "upgradeprofiles") }}{{ end }}
  {{- if .prepull.enabled }}{{ $files = append $files "imagesets" }}{{ end }}
  {{- if and $ownJobs .prepull.enabled }}{{ $files = append $files "imageprepulljobs" }}{{ end }}
  {{- if and $ownJobs .upgrade.enabled }}{{ $files = concat $files (list "nodeupgradejobs" "configupdatejobs") }}{{ end }}
{{- end }}
{{- range $files }}
{{- $crd := $.Files.Get (printf "files/crds/%s.yaml" .) | fromYaml }}
{{- /* Deleting a CRD deletes its objects, and with them the record of what was done to each node. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- $_ := set $crd.metadata "annotations" (merge $keep (default dict $crd.metadata.annotations)) }}
---
{{ toYaml $crd }}
{{- end }}
