# The API server is outside the guest, so it cannot name its own address.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: kubernetes
  namespace: default
  labels: {kubernetes.io/service-name: kubernetes}
addressType: IPv4
endpoints: [{addresses: [10.0.2.20]}]
ports: [{name: https, port: 6443}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin, namespace: kube-system}
spec:
  selector: {matchLabels: {app: device-plugin}}
  template:
    metadata: {labels: {app: device-plugin}}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      containers:
        - name: plugin
          image: gpuward.test/idle:1
          command: [/deviceplugin]
          volumeMounts:
            - {name: program, mountPath: /deviceplugin}
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
      volumes:
        - {name: program, hostPath: {path: /opt/deviceplugin}}
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
