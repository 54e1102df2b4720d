{{- if eq (empty .Values.existingSecret) (empty .Values.secretEnv) }}
{{- fail "Set one of existingSecret and secretEnv, for the Redis URL and the API keys." }}
{{- end }}
{{- with .Values.secretEnv }}
{{- $_ := required "secretEnv needs MATCHTREE_REDIS_URL." .MATCHTREE_REDIS_URL }}
{{- if not (or .MATCHTREE_READ_KEYS .MATCHTREE_WRITE_KEYS .MATCHTREE_ADMIN_KEYS $.Values.env.MATCHTREE_ALLOW_NO_KEYS) }}
{{- fail "secretEnv needs MATCHTREE_READ_KEYS, MATCHTREE_WRITE_KEYS or MATCHTREE_ADMIN_KEYS." }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "matchtree.secret" $ | quote }}
  labels: {{- include "matchtree.labels" (dict "root" $ "part" "secret") | nindent 4 }}
data:
  {{- range $name, $value := . }}
  {{ $name | quote }}: {{ include "matchtree.text" $value | b64enc | quote }}
  {{- end }}
{{- end }}
