# docs/kubernetes.md has examples. The resources are a starting point for up to a million items.

image:
  # Required. Build it from the Dockerfile, and push it to your registry.
  repository: ""
  # Empty, the chart's appVersion. Quote a tag that has only digits.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# One of the two is required, for the event log and the models.
storage:
  # s3://bucket/prefix
  url: ""
  # A volume claim that all pods can mount at once (ReadWriteMany).
  existingClaim: ""

# Secret variables: MATCHTREE_REDIS_URL, at least one of MATCHTREE_READ_KEYS, _WRITE_KEYS and _ADMIN_KEYS, and
# perhaps MATCHTREE_KAFKA_OPTIONS and AWS credentials. Name a Secret that holds them, or give them here.
existingSecret: ""
secretEnv: {}

# Other variables, for every process: any of docs/settings.md, or such as AWS_ENDPOINT_URL. They win over the
# secret's, so a MATCHTREE_REDIS_URL with no password may go here.
env: {}

serviceAccountName: ""
# For every pod, such as a certificate authority's file. One with the name or the path of the chart's own
# (data, tmp and shm) replaces it.
volumes: []
volumeMounts: []

# Each of the four parts below also takes env, imageTag, podAnnotations, nodeSelector, tolerations and affinity.
api:
  replicas: 2
  workers: 1
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 6Gi}

features:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

consumer:
  # Above 0, it needs the brokers and the topics.
  replicas: 0
  brokers: ""
  topics: []
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}

trainer:
  # Empty, one Job runs at each install and upgrade.
  schedule: "0 * * * *"
  # Flags of `matchtree train`. With none, each Job trains from nothing.
  args: [--warm]
  # Pods that train together. They must all start within ten minutes.
  nodes: 1
  # With GPUs, one for each.
  processesPerNode: 1
  versionsKept: 10
  deadlineSeconds: 86400
  resources:
    requests: {cpu: "4", memory: 8Gi}
    limits: {memory: 16Gi}
