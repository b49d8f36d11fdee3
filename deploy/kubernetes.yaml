# UNTRIED: this has never been applied to a cluster.
#
# It expects the image of deploy/Containerfile, an ingress that ends TLS, a PostgreSQL server, and:
#   kubectl create configmap ferrybus --from-file=ferrybus.yaml
#   kubectl create secret generic ferrybus --from-literal=FERRYBUS_LOG=postgresql://...
# ferrybus.yaml is as in docs/how-to/cluster.md, with `state: /var/lib/ferrybus/state`, `console.listen: 0.0.0.0:8642`
# and the ingress's network under `console.trusted_proxies`. Only the console's port is exposed, and none for mailboxes.
apiVersion: apps/v1
kind: StatefulSet  # for lasting names: a killed node is listed as lost until its name is in use again
metadata:
  name: ferrybus
spec:
  serviceName: ferrybus
  replicas: 3  # scale on ferrybus_queue_depth of /metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: ferrybus}
  template:
    metadata:
      labels: {app: ferrybus}
    spec:
      terminationGracePeriodSeconds: 100  # service.drain_time, and 40 s more
      shareProcessNamespace: true  # so that there is a process 1 which reaps orphans
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ferrybus}
      containers:
        - name: ferrybus
          image: ferrybus  # put your registry and a tag here
          args: [serve]
          envFrom:
            - secretRef: {name: ferrybus}
          ports:
            - {name: console, containerPort: 8642}
          # No liveness probe on /health: a node waits out a database outage, and a restart would not help.
          readinessProbe:
            httpGet: {path: /health, port: console}
            periodSeconds: 2
            timeoutSeconds: 4
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/ferrybus, readOnly: true}
            - {name: state, mountPath: /var/lib/ferrybus}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: ferrybus}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ferrybus
spec:
  selector: {app: ferrybus}
  ports:
    - {name: console, port: 8642, targetPort: console}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ferrybus
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: ferrybus}
