# Before the update, the Secret database had another password. The Secret queue had the same.
apiVersion: cli.kyverno.io/v1alpha1
kind: Values
metadata:
  name: restart-on-rotation
policies:
  - name: restart-on-rotation
    resources:
      - name: database
        values:
          request.oldObject.data.password: b2xk
