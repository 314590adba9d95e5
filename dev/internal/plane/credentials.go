package plane

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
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

func (c *credentials) generate() (err error) {
	c.cert, c.key, err = issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(10, 0, 0, 1)}, // the second is the kubernetes Service's
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IsCA:                  true,
		BasicConstraintsValid: true,
	}, nil)
	return err
}

// issue returns a certificate and its new key, as PEM. With no authority, the certificate signs itself.
func issue(template *x509.Certificate, authority *tls.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return nil, nil, err
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM, err
}

func (c *credentials) restConfig(address string) *rest.Config {
	return &rest.Config{
		Host:            "https://" + address,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.cert, CertData: c.cert, KeyData: c.key},
		QPS:             -1,
	}
}

func (c *credentials) writeKubeconfig(path, address string) error {
	admin := clientcmdapi.AuthInfo{ClientCertificateData: c.cert, ClientKeyData: c.key}
	return clientcmd.WriteToFile(kubeconfig(clientcmdapi.Cluster{Server: "https://" + address, CertificateAuthorityData: c.cert}, admin), path)
}

func kubeconfig(cluster clientcmdapi.Cluster, user clientcmdapi.AuthInfo) clientcmdapi.Config {
	const name = "gpuward-dev"
	return clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: &cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: &user},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// KubeconfigFor returns a kubeconfig for another user, who reaches the API server through a forwarded address.
func (p *Plane) KubeconfigFor(address, user string, groups ...string) ([]byte, error) {
	authority, err := tls.X509KeyPair(p.credentials.cert, p.credentials.key)
	if err != nil {
		return nil, err
	}
	cert, key, err := issue(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, &authority)
	if err != nil {
		return nil, err
	}
	cluster := clientcmdapi.Cluster{Server: "https://" + address, TLSServerName: "127.0.0.1", CertificateAuthorityData: p.credentials.cert}
	return clientcmd.Write(kubeconfig(cluster, clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}))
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
