apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData:
  DATABASE_PASSWORD: {{ .Values.password | quote }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-db
spec:
  serviceName: {{ .Release.Name }}-db
  selector:
    matchLabels: {app: {{ .Release.Name }}-db}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-db}
    spec:
      containers:
      - name: db
        image: {{ .Values.databaseImage | quote }}
        envFrom:
        - secretRef: {name: {{ .Release.Name }}}
        volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-db
spec:
  clusterIP: None
  selector: {app: {{ .Release.Name }}-db}
  ports: [{port: 5432}]
