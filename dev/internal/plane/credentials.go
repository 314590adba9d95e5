package plane

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/gpuward/gpuward/dev/internal/proc"
)

// credentials is one self-signed certificate, which every server presents and every administrator
// logs in with. It keeps other users of the machine out of etcd and the API server, and it keeps
// our clients from mistaking another plane for this one.
type credentials struct {
	certFile, keyFile string
	cert, key         []byte
	client            *http.Client
}

func newCredentials(dir string) (*credentials, error) {
	c := &credentials{certFile: filepath.Join(dir, "plane.crt"), keyFile: filepath.Join(dir, "plane.key")}
	if err := c.generate(); err != nil {
		return nil, err
	}
	tlsConfig, err := rest.TLSConfigFor(c.restConfig(""))
	if err != nil {
		return nil, err
	}
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return c, errors.Join(os.WriteFile(c.certFile, c.cert, 0o600), os.WriteFile(c.keyFile, c.key, 0o600))
}

func (c *credentials) generate() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(1, 0, 0),
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	c.cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	c.key, err = keyutil.MarshalPrivateKeyToPEM(key)
	return err
}

func (c *credentials) restConfig(address string) *rest.Config {
	return &rest.Config{
		Host:            "https://" + address,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.cert, CertData: c.cert, KeyData: c.key},
		QPS:             -1,
	}
}

func (c *credentials) writeKubeconfig(path, address string) error {
	const name = "gpuward-dev"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthorityData: c.cert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: c.cert, ClientKeyData: c.key}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

// probe returns a check that the server on the first port answers a path with 200.
func (c *credentials) probe(path string) func(context.Context, []int, *proc.Process) error {
	return func(ctx context.Context, ports []int, _ *proc.Process) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+proc.Loopback(ports[0])+path, nil)
		if err != nil {
			return err
		}
		response, err := c.client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10))
			return fmt.Errorf("%s: %s: %s", path, response.Status, body)
		}
		return nil
	}
}
