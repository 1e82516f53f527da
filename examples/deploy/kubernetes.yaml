# A scoring server with one GPU. docs/deploying.md says how to build its image and make its token.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-env
spec:
  # Add GPUs to this pod instead. Two servers would time two baselines for a task, and know nothing of each other's requests.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: agent-env
  template:
    metadata:
      labels:
        app: agent-env
    spec:
      automountServiceAccountToken: false
      # Or the Service's name would make variables that begin with AGENT_ENV_.
      enableServiceLinks: false
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 630
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      containers:
        - name: serve
          image: REGISTRY/agent-env-serve:1
          args: [serve, --host, 0.0.0.0, --port, "8750", --device, cuda, --sandbox, local, --drain-timeout, "600"]
          env:
            - name: AGENT_ENV_TOKEN
              valueFrom:
                secretKeyRef:
                  name: agent-env
                  key: token
            - name: AGENT_ENV_CACHE
              value: /cache
          ports:
            - name: http
              containerPort: 8750
          # With limits alone, requests equal them. The static CPU manager then gives the pod cores of its own.
          resources:
            limits:
              nvidia.com/gpu: 1
              cpu: 16
              memory: 64Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # The first start precompiles torch's headers.
          startupProbe:
            httpGet:
              path: /health
              port: http
            periodSeconds: 5
            failureThreshold: 120
          # There is no readiness probe, because clients must still reach a server that drains, to collect their verdicts.
          livenessProbe:
            tcpSocket:
              port: http
            periodSeconds: 30
          volumeMounts:
            - name: cache
              mountPath: /cache
            - name: tmp
              mountPath: /tmp
      volumes:
        # It holds the tasks' baselines, which then outlive the pod.
        - name: cache
          persistentVolumeClaim:
            claimName: agent-env-cache
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent-env-cache
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 40Gi
---
apiVersion: v1
kind: Service
metadata:
  name: agent-env
spec:
  selector:
    app: agent-env
  # So that a pod that is draining stays reachable.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 8750
      targetPort: http
---
# A second fence behind the sandbox: the pod opens no connections of its own.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agent-env
spec:
  podSelector:
    matchLabels:
      app: agent-env
  policyTypes: [Egress]
