{{- if .Values.agent.enabled }}
{{- $self := list . "gateway" }}
apiVersion: v1
kind: Service
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
spec:
  selector: {{- include "gpuward.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: tls, port: 7234, targetPort: gateway}
---
# The controller fills these two in. So no key is in Helm's history or in Git, and an upgrade changes none.
apiVersion: v1
kind: Secret
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuward.meta" $self | nindent 2 }}
{{- end }}
