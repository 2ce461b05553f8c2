# Generated from the chart by deploy/manifests/generate. Replace BUCKET and the image, then:
#   kubectl create namespace auditsink
#   kubectl label namespace auditsink pod-security.kubernetes.io/enforce=privileged
#   kubectl -n auditsink create secret generic agent-key --from-file=keys/agents/signing.key
#   kubectl -n auditsink create configmap auditsink-policy --from-file=schemas --from-file=pipelines
#   kubectl apply -f auditsink.yaml
# These are the agents alone. Nothing here schedules verify, compact or expire.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: auditsink-agent
  namespace: "auditsink"
  labels:
    app.kubernetes.io/name: auditsink
    app.kubernetes.io/instance: "auditsink"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: auditsink
      app.kubernetes.io/instance: "auditsink"
      app.kubernetes.io/component: agent
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports: [{port: 9464}]
  egress:
    - ports:
      - port: 53
        protocol: UDP
      - port: 53
        protocol: TCP
    - ports:
      - port: 443
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: auditsink-agent
  namespace: "auditsink"
  labels:
    app.kubernetes.io/name: auditsink
    app.kubernetes.io/instance: "auditsink"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: auditsink-agent
  namespace: "auditsink"
  labels:
    app.kubernetes.io/name: auditsink
    app.kubernetes.io/instance: "auditsink"
    app.kubernetes.io/component: agent
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: auditsink
      app.kubernetes.io/instance: "auditsink"
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    # The new agent stands by until the old one has ended, so that the node's pods are never unwatched.
    rollingUpdate: {maxSurge: "10%", maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: auditsink
        app.kubernetes.io/instance: "auditsink"
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: auditsink-agent
      automountServiceAccountToken: false
      # A Service called auditsink would otherwise add variables that start with AUDITSINK_.
      enableServiceLinks: false
      restartPolicy: Always
      terminationGracePeriodSeconds: 15
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
        supplementalGroups:
        - 0
      initContainers:
      - command:
        - chown
        - -hR
        - 65532:65532
        - /var/lib/auditsink
        image: auditsink:0.1.0
        imagePullPolicy: IfNotPresent
        name: own-state
        resources:
          limits:
            cpu: "1"
            memory: 256Mi
          requests:
            cpu: 50m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            add:
            - CHOWN
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: false
          runAsUser: 0
        volumeMounts:
        - mountPath: /var/lib/auditsink
          name: state
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      containers:
        - name: agent
          image: "auditsink:0.1.0"
          imagePullPolicy: IfNotPresent
          command: ["auditsink"]
          args:
            - run
            - /etc/auditsink/pipelines/fgentic.yaml
            - --standby
          env:
            - name: AUDITSINK_NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: AUDITSINK_ARCHIVE
              value: "s3://BUCKET/audit"
            - name: AUDITSINK_LISTEN
              value: "0.0.0.0:9464"
            - name: AUDITSINK_POD_LOGS
              value: "/var/log/pods"
            - name: AUDITSINK_SIGNING_KEY
              value: "/etc/auditsink/signing-key/signing.key"
            - name: AUDITSINK_STATE
              value: "/var/lib/auditsink"
          ports:
            - {name: metrics, containerPort: 9464}
          # Neither probe depends on the store or on Kafka. Checking a large spool after a crash can take minutes.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              cpu: "1"
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - mountPath: /var/lib/auditsink
              name: state
            - mountPath: /var/log/pods
              name: pod-logs
              readOnly: true
            - mountPath: /etc/auditsink/schemas
              name: pipelines
              readOnly: true
            - mountPath: /etc/auditsink/pipelines
              name: pipelines
              readOnly: true
            - mountPath: /etc/auditsink/signing-key
              name: signing-key
              readOnly: true
      volumes:
        - hostPath:
            path: /var/lib/auditsink/auditsink.auditsink
            type: DirectoryOrCreate
          name: state
        - hostPath:
            path: /var/log/pods
            type: Directory
          name: pod-logs
        - configMap:
            name: auditsink-policy
          name: pipelines
        - name: signing-key
          secret:
            defaultMode: 288
            secretName: agent-key
