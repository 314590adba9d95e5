package conn

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"strings"

	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

// RotatingBearer sends the file's content as the bearer token of each call.
func RotatingBearer(path string) client.Credentials {
	return client.NewAPIKeyDynamicCredentials(func(context.Context) (string, error) {
		data, err := os.ReadFile(path)
		token := strings.TrimSpace(string(data))
		if err == nil && token == "" {
			err = fmt.Errorf("%s is empty", path)
		}
		if err != nil {
			// As an outage it is tried again, and the file may be back by then.
			return "", status.Errorf(codes.Unavailable, "cannot read the credential: %v", err)
		}
		return token, nil
	})
}

// RotatingTLS calls load for each new connection. One that is open keeps the certificates that it began with.
func RotatingTLS(load func() (*tls.Config, error)) grpc.DialOption {
	return grpc.WithTransportCredentials(transport{credentials.NewTLS(nil), load})
}

type transport struct {
	credentials.TransportCredentials
	load func() (*tls.Config, error)
}

func (t transport) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	config, err := t.load()
	if err != nil {
		return nil, nil, err
	}
	if config != nil && config.ServerName != "" {
		authority = config.ServerName // gRPC would overwrite the name with the authority
	}
	return credentials.NewTLS(config).ClientHandshake(ctx, authority, conn)
}

func (t transport) Clone() credentials.TransportCredentials { return t }
