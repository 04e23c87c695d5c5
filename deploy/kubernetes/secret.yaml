# Holds no token, so that none is ever committed, and applying it again leaves yours alone. The pods wait until the key
# `token` has been added: see docs/deployment.md.
apiVersion: v1
kind: Secret
metadata:
  name: queuesvc
  labels:
    app.kubernetes.io/name: queuesvc
type: Opaque
