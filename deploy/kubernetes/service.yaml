# Headless: the name gives the address of every ready pod, and the client spreads its requests over them itself.
apiVersion: v1
kind: Service
metadata:
  name: queuesvc
  labels:
    app.kubernetes.io/name: queuesvc
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: queuesvc
  ports:
    - { name: batches, port: 5555, targetPort: batches }
    - { name: http, port: 8080, targetPort: http }
