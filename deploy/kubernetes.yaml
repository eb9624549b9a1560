# One daemon on each node with the label evrun/board=true; see docs/guides/containers.md.
# It needs a Secret named evrun with the keys "token" and "cameras.toml", which may be empty.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: evrun
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: evrun
  template:
    metadata:
      labels:
        app.kubernetes.io/name: evrun
    spec:
      nodeSelector:
        evrun/board: "true"
      automountServiceAccountToken: false
      # Or a Service named evrun-something would add variables that the daemon refuses.
      enableServiceLinks: false
      # Keep this 15 s above --drain-seconds.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10074
        runAsGroup: 10074
        fsGroup: 10074
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: evrun
          image: registry.example/evrun:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:50074
            # The kubelet's gRPC probes cannot use TLS, so the token and the pixels cross the
            # cluster's network in the clear. All but health still needs the token.
            - --insecure
            - --token-file=/etc/evrun/token
            - --config=/etc/evrun/cameras.toml
            # Each pipeline process takes 96 MiB of this, and each 1080p camera about 45 MiB.
            - --memory-bytes=1GiB
            - --drain-seconds=30
          ports:
            - name: grpc
              containerPort: 50074
          startupProbe:
            grpc:
              port: 50074
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          readinessProbe:
            grpc:
              port: 50074
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not health: a restart cannot mend a failed device, and the daemon waits for it.
          livenessProbe:
            tcpSocket:
              port: 50074
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: "1"
              memory: 1280Mi
            limits:
              # With its children, the daemon uses at most --memory-bytes and 256 MiB more.
              # Raise both figures with it, and with --models by twice --model-memory-bytes.
              memory: 1280Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # With no subPath, so that the pod sees a change to the Secret.
            - name: secrets
              mountPath: /etc/evrun
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: evrun
            defaultMode: 0440
---
apiVersion: v1
kind: Service
metadata:
  name: evrun
spec:
  # Headless: the name resolves to every ready board, and clients choose.
  clusterIP: None
  selector:
    app.kubernetes.io/name: evrun
  ports:
    - name: grpc
      port: 50074
      appProtocol: grpc
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evrun
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: evrun
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              evrun/client: "true"
      ports:
        - port: 50074
  egress:
    # Name lookup.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
      to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
    # Put your cameras' network here. It has every port, since RTSP may choose its own for UDP.
    - to:
        - ipBlock:
            cidr: 192.0.2.0/24
