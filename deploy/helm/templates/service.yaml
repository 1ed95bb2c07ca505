apiVersion: v1
kind: Service
metadata:
  {{- include "gemmserve.metadata" . | nindent 2 }}
spec:
  # Headless: the name resolves to every ready pod, and clients spread their calls. A cluster IP would balance only
  # connections.
  clusterIP: None
  selector:
    {{- include "gemmserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
