# The Service is headless: its name resolves to every ready replica, and the client chooses one.
apiVersion: v1
kind: Service
metadata: {name: sandhost, namespace: sandhost}
spec:
  clusterIP: None
  selector: {app: sandhost}
  ports:
    - {name: grpc, port: 7070}
