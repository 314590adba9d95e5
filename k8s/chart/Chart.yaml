apiVersion: v2
name: gpuward
description: Keeps the GPU nodes of a Kubernetes cluster fit for work
type: application
version: 0.1.0
appVersion: 0.1.0
# From 1.30 on, a pod's token names its node, and ValidatingAdmissionPolicy is served.
kubeVersion: ">=1.30.0-0"
