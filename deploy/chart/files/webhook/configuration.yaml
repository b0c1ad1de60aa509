# The controller fills this in. It is listed here so that uninstalling removes it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: offshoot
