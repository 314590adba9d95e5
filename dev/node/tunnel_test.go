//go:build node

package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

// kubeletServer asks for no credentials, so it listens only where the tunnel ends.
const kubeletServer = `address: 127.0.0.1\nauthentication: {anonymous: {enabled: true}}\nauthorization: {mode: AlwaysAllow}`

// serveTunnel gives the API server its way to the kubelet, for exec, and returns the flag for it.
func (c *cluster) serveTunnel() string {
	socket, config := c.path("tunnel"), c.path("egress.yaml")
	c.must(os.WriteFile(config, fmt.Appendf(nil, `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections: [{name: cluster, connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}}]`, socket), 0o600))
	listener, err := net.Listen("unix", socket)
	c.must(err)
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if err := c.connectToKubelet(w); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(func() { _ = server.Close() })
	return "--egress-selector-config-file=" + config
}

func (c *cluster) connectToKubelet(w http.ResponseWriter) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	login, err := c.vm.Connect(ctx)
	if err != nil {
		return err
	}
	kubelet, err := login.Dial("tcp", "127.0.0.1:10250")
	if err != nil {
		return err
	}
	apiServer, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer apiServer.Close()
	_, _ = io.WriteString(apiServer, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		defer cancel()
		_, _ = io.Copy(kubelet, apiServer)
	}()
	_, _ = io.Copy(apiServer, kubelet)
	return nil
}
