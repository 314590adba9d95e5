package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"k8s.io/client-go/util/cert"
)

// mirror answers with the credentials that it was shown.
type mirror struct {
	workflowservice.UnimplementedWorkflowServiceServer
}

func (mirror) GetSystemInfo(ctx context.Context, _ *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	from, _ := peer.FromContext(ctx)
	name := from.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].DNSNames[0]
	return &workflowservice.GetSystemInfoResponse{ServerVersion: name + ", " + strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), "")}, nil
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// issue starts a server under a new authority, and writes the files that a client of this name needs for it.
func issue(t *testing.T, dir, address, name string) (stop func(), bound string) {
	t.Helper()
	serverCert, serverKey, serverErr := cert.GenerateSelfSignedCertKey("frontend", nil, nil)
	clientCert, clientKey, clientErr := cert.GenerateSelfSignedCertKey(name, nil, nil)
	pair, pairErr := tls.X509KeyPair(serverCert, serverKey)
	listener, listenErr := net.Listen("tcp", address)
	check(t, serverErr, clientErr, pairErr, listenErr)
	for file, content := range map[string][]byte{"ca.crt": serverCert, "tls.crt": clientCert, "tls.key": clientKey} {
		check(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
	}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert,
	})))
	workflowservice.RegisterWorkflowServiceServer(server, mirror{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server.Stop, listener.Addr().String()
}

func TestTheAPIKeyAndTheCertificatesRotateWithoutARestart(t *testing.T) {
	dir := t.TempDir()
	key := filepath.Join(dir, "api-key")
	stop, address := issue(t, dir, "127.0.0.1:0", "old-client")
	for name, value := range map[string]string{
		"TEMPORAL_CONFIG_FILE": os.DevNull, "TEMPORAL_ADDRESS": address, "TEMPORAL_TLS_SERVER_NAME": "frontend", apiKeyPath: key,
		"TEMPORAL_TLS_SERVER_CA_CERT_PATH": filepath.Join(dir, "ca.crt"),
		"TEMPORAL_TLS_CLIENT_CERT_PATH":    filepath.Join(dir, "tls.crt"), "TEMPORAL_TLS_CLIENT_KEY_PATH": filepath.Join(dir, "tls.key"),
	} {
		t.Setenv(name, value)
	}
	temporal, err := Dial(zap.NewNop())
	check(t, err)
	defer temporal.Close()
	await := func(want string) {
		t.Helper()
		for deadline := time.After(30 * time.Second); ; {
			seen, err := temporal.WorkflowService().GetSystemInfo(t.Context(), &workflowservice.GetSystemInfoRequest{})
			if seen.GetServerVersion() == want || (err != nil && strings.Contains(err.Error(), want)) {
				return
			}
			select {
			case <-deadline:
				t.Fatalf("got %q and %v, want %q", seen.GetServerVersion(), err, want)
			case <-time.After(10 * time.Millisecond):
			}
		}
	}
	await("cannot read the credential")
	check(t, os.WriteFile(key, []byte("old-key\n"), 0o600))
	await("old-client, Bearer old-key")
	check(t, os.WriteFile(key, []byte("new-key"), 0o600))
	await("old-client, Bearer new-key")
	stop()
	issue(t, dir, address, "new-client")
	await("new-client, Bearer new-key")
}
