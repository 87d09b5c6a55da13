# One ConfigMap and three consumers: GREETING as an env var, a volume, and COLOUR as an env var.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app
data:
  GREETING: hello
  COLOUR: blue
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: env-user
spec:
  selector:
    matchLabels: {app: env-user}
  template:
    metadata:
      labels: {app: env-user}
    spec:
      containers:
        - name: main
          image: local.test/busybox:1
          env:
            - name: GREETING
              valueFrom:
                configMapKeyRef: {name: app, key: GREETING}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: volume-user
spec:
  selector:
    matchLabels: {app: volume-user}
  template:
    metadata:
      labels: {app: volume-user}
    spec:
      containers:
        - name: main
          image: local.test/busybox:1
          volumeMounts:
            - {name: config, mountPath: /config}
      volumes:
        - name: config
          configMap: {name: app}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: other-key
spec:
  selector:
    matchLabels: {app: other-key}
  template:
    metadata:
      labels: {app: other-key}
    spec:
      containers:
        - name: main
          image: local.test/busybox:1
          env:
            - name: COLOUR
              valueFrom:
                configMapKeyRef: {name: app, key: COLOUR}
