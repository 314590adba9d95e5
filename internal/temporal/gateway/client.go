package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"

	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"

	"github.com/gpuward/gpuward/internal/temporal/conn"
)

// Endpoint is how an agent reaches the gateway. The zero value means that it does not use one.
type Endpoint struct {
	Address string
	// CAFile has the gateway's certificate, and TokenFile a ServiceAccount token for the Audience.
	CAFile, TokenFile string
}

// ClientOptions lead Temporal's SDK to the gateway. The files need not exist yet: on a first
// install the agents can start before a controller has made the certificate.
func (e Endpoint) ClientOptions() (client.Options, error) {
	if e.Address == "" || e.CAFile == "" || e.TokenFile == "" {
		return client.Options{}, errors.New("--gateway, --gateway-ca and --gateway-token go together")
	}
	if _, _, err := net.SplitHostPort(e.Address); err != nil {
		return client.Options{}, fmt.Errorf("--gateway must be host:port: %w", err)
	}
	return client.Options{
		HostPort: e.Address, Credentials: conn.RotatingBearer(e.TokenFile),
		ConnectionOptions: client.ConnectionOptions{DialOptions: []grpc.DialOption{conn.RotatingTLS(e.trust)}},
	}, nil
}

func (e Endpoint) trust() (*tls.Config, error) {
	pem, err := os.ReadFile(e.CAFile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the gateway's certificate, which the controller publishes when it first starts: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", e.CAFile)
	}
	return &tls.Config{RootCAs: roots, ServerName: serverName, MinVersion: tls.VersionTLS13}, nil
}
