{{- $consumer := .Values.consumer }}
{{- if and $consumer.replicas (not (and $consumer.brokers $consumer.topics)) }}
{{- fail "The consumer needs consumer.brokers and consumer.topics." }}
{{- end }}
{{- $ports := dict "api" 8000 "features" 8001 "consumer" 8002 }}
{{- $commands := dict
  "api" (list "serve" "--workers" (toString .Values.api.workers))
  "features" (list "features")
  "consumer" (list "consume" "--kafka-brokers" $consumer.brokers "--kafka-topics" (join "," $consumer.topics))
}}
{{- range $part, $port := $ports }}
{{- $own := get $.Values $part }}
{{- if $own.replicas }}
{{- $context := dict "root" $ "part" $part }}
{{- $name := printf "%s-%s" (include "matchtree.name" $) $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "matchtree.labels" $context | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "matchtree.selector" $context | nindent 6 }}
  template:
    {{- include "matchtree.pod" $context | nindent 4 }}
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "matchtree.selector" $context | nindent 14 }}
      containers:
        - name: {{ $part }}
          command: {{ concat (list "matchtree") (get $commands $part) (list "--port" (toString $port)) | toJson }}
          ports:
            - {name: http, containerPort: {{ $port }}}
          # A server listens once its catalogue and model are loaded.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # It stops listening at SIGTERM, so the Service must have dropped it by then.
            preStop:
              exec: {command: [sleep, "5"]}
          {{- include "matchtree.container" $context | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "matchtree.labels" $context | nindent 4 }}
spec:
  selector: {{- include "matchtree.selector" $context | nindent 4 }}
  ports:
    - {name: http, port: {{ $port }}, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "matchtree.labels" $context | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "matchtree.selector" $context | nindent 6 }}
{{- end }}
{{- end }}
