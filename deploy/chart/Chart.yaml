apiVersion: v2
name: offshoot
description: Generates, clones, synchronizes and patches resources from Kyverno policies
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [kyverno, policy, controller]
annotations:
  artifacthub.io/license: Apache-2.0
