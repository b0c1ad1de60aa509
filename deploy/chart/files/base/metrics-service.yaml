apiVersion: v1
kind: Service
metadata:
  name: offshoot-metrics
  namespace: offshoot
spec:
  selector:
    app.kubernetes.io/name: offshoot
  ports:
    - name: metrics
      port: 8000
      targetPort: metrics
