apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  GREETING: {{ .Values.greeting | quote }}
  DATABASE_HOST: {{ .Release.Name }}-db
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-uploads
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        checksum/values: {{ toJson .Values | sha256sum | quote }}
    spec:
      containers:
      - name: web
        image: {{ .Values.image | quote }}
        ports: [{name: http, containerPort: 8080}]
        envFrom:
        - configMapRef: {name: {{ .Release.Name }}}
        - secretRef: {name: {{ .Release.Name }}}
        resources:
          requests: {cpu: 0.1, memory: 64Mi}
        volumeMounts: [{name: uploads, mountPath: /uploads}]
      volumes:
      - name: uploads
        persistentVolumeClaim: {claimName: {{ .Release.Name }}-uploads}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{name: http, port: 80, targetPort: http}]
{{- if .Values.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
spec:
  rules:
  - host: {{ .Values.host | quote }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: {{ .Release.Name }}, port: {name: http}}
{{- end }}
