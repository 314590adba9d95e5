package process

import (
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Kubernetes loads KUBECONFIG, else the user's kubeconfig, else the pod's service account.
func Kubernetes() (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot find a cluster: set KUBECONFIG, or run in a pod: %w", err)
	}
	// At the default of 5 requests a second, gating a rebooted fleet would take minutes. The
	// number of workers and the API server's own fairness bound the load instead.
	config.QPS = -1
	config.UserAgent = "gpuward"
	return config, nil
}
