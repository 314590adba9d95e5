package conn

import (
	"crypto/tls"
	"os"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	"google.golang.org/grpc"
)

// apiKeyPath is gpuward's one addition to Temporal's variables, whose own API key cannot change in a running process.
const apiKeyPath = "TEMPORAL_API_KEY_PATH"

// withRotation makes a client follow the files of its API key and its certificates.
func withRotation(options client.Options) client.Options {
	if path := os.Getenv(apiKeyPath); path != "" {
		options.Credentials = RotatingBearer(path)
	}
	connection := &options.ConnectionOptions
	if connection.TLS == nil {
		return options
	}
	connection.DialOptions = append(connection.DialOptions, grpc.WithAuthority(connection.TLS.ServerName), RotatingTLS(func() (*tls.Config, error) {
		now, err := envconfig.LoadDefaultClientOptions()
		return now.ConnectionOptions.TLS, err
	}))
	return options
}
