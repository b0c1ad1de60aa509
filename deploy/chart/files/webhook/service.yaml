apiVersion: v1
kind: Service
metadata:
  name: offshoot-webhook
  namespace: offshoot
spec:
  selector:
    app.kubernetes.io/name: offshoot
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
