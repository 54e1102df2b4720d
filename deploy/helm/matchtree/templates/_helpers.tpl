{{/* Short enough for a CronJob's name, with the suffixes of its Jobs and their pods. */}}
{{- define "matchtree.name" -}}
{{- if not (regexMatch "^[a-z][a-z0-9-]{0,39}$" .Release.Name) }}
{{- fail "The release's name may have at most 40 characters of a-z, 0-9 and -, and must begin with a letter." }}
{{- end -}}
{{- .Release.Name -}}
{{- end }}

{{- define "matchtree.secret" -}}
{{- .Values.existingSecret | default (include "matchtree.name" .) -}}
{{- end }}

{{/* A variable's value. Helm would print a large number as 1e+07, and a map in Go's way. */}}
{{- define "matchtree.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if kindIs "slice" . }}{{ join "," . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end }}

{{/* The templates below take (dict "root" $ "part" NAME), where NAME is a key of values.yaml. */}}

{{- define "matchtree.selector" -}}
app.kubernetes.io/name: matchtree
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "matchtree.labels" -}}
{{ include "matchtree.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* A pod template, up to its containers. */}}
{{- define "matchtree.pod" -}}
{{- $all := .root.Values }}{{ $own := get $all .part -}}
metadata:
  labels: {{- include "matchtree.labels" . | nindent 4 }}
  {{- /* A change of secretEnv replaces the pods. */}}
  annotations: {{- merge (dict "checksum/secret" (toJson $all.secretEnv | sha256sum)) ($own.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with $all.serviceAccountName }}
  serviceAccountName: {{ . | quote }}
  {{- end }}
  automountServiceAccountToken: false
  # They would add variables that begin with MATCHTREE_.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- with $all.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  {{- with pick $own "nodeSelector" "tolerations" "affinity" }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  volumes:
    - name: data
      {{- if eq (empty $all.storage.url) (empty $all.storage.existingClaim) }}
      {{- fail "Set one of storage.url and storage.existingClaim, for the event log and the models." }}
      {{- else if $all.storage.url }}
      emptyDir: {}
      {{- else }}
      persistentVolumeClaim: {claimName: {{ $all.storage.existingClaim | quote }}}
      {{- end }}
    - name: tmp
      emptyDir: {}
    - name: shm
      emptyDir: {medium: Memory}
    {{- with $all.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* What all containers have. It ends with the list of variables, so that a caller can add to it. */}}
{{- define "matchtree.container" -}}
{{- $all := .root.Values }}{{ $own := get $all .part -}}
image: {{ printf "%s:%s" (required "Set image.repository to where you have pushed the image." $all.image.repository) (coalesce $own.imageTag $all.image.tag .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $all.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml $own.resources | nindent 2 }}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  - {name: shm, mountPath: /dev/shm}
  {{- with $all.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
envFrom:
  - secretRef: {name: {{ include "matchtree.secret" .root | quote }}}
env:
  # Named here too, so that a pod does not start without it.
  - name: MATCHTREE_REDIS_URL
    valueFrom:
      secretKeyRef: {name: {{ include "matchtree.secret" .root | quote }}, key: MATCHTREE_REDIS_URL}
  {{- $env := dict "MATCHTREE_HOST" "0.0.0.0" "MATCHTREE_DATA_DIR" "/data" "MATCHTREE_DATA_URL" $all.storage.url "HOME" "/tmp" "NUMBA_CACHE_DIR" "/tmp/numba" }}
  {{- range $given := list $all.env ($own.env | default dict) }}
  {{- range $name, $value := $given }}{{ $_ := set $env $name $value }}{{ end }}
  {{- end }}
  {{- range $name, $value := $env }}
  - {name: {{ $name | quote }}, value: {{ include "matchtree.text" $value | quote }}}
  {{- end }}
{{- end }}
