package gateway

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

const (
	// KeysName names both the Secret with the keys, and the ConfigMap that gives agents the certificate.
	KeysName = "gpuward-gateway"
	// CAKey is the certificate's key in that ConfigMap.
	CAKey = "ca.crt"

	signingKey = "task-signing.key"
	// serverName is fixed, so that the certificate fits whatever address leads to the gateway.
	serverName  = "gateway.gpuward.internal"
	lifetime    = 10 * 365 * 24 * time.Hour
	renewBefore = 30 * 24 * time.Hour
)

// keys are the same in every replica, since all read them from one Secret.
type keys struct {
	certificate tls.Certificate
	signing     []byte
}

// loadKeys makes the keys if the Secret has none that work. Of two replicas that try at once, one
// loses the write and takes the other's.
func loadKeys(ctx context.Context, kube client.Client, namespace string) (k *keys, err error) {
	name := metav1.ObjectMeta{Namespace: namespace, Name: KeysName}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		secret, published := &corev1.Secret{ObjectMeta: name}, &corev1.ConfigMap{ObjectMeta: name}
		if _, err := controllerutil.CreateOrUpdate(ctx, kube, secret, func() (err error) {
			k = parseKeys(secret.Data)
			if k == nil {
				secret.Data, err = generateKeys()
				k = parseKeys(secret.Data)
			}
			return err
		}); err != nil {
			return err
		}
		_, err := controllerutil.CreateOrUpdate(ctx, kube, published, func() error {
			published.Data = map[string]string{CAKey: string(secret.Data[corev1.TLSCertKey])}
			return nil
		})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot keep the gateway's keys in the Secret and the ConfigMap %s/%s: %w", namespace, KeysName, err)
	}
	return k, nil
}

func parseKeys(data map[string][]byte) *keys {
	certificate, err := tls.X509KeyPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	if err != nil || len(data[signingKey]) < sha256.Size || time.Until(certificate.Leaf.NotAfter) < renewBefore {
		return nil
	}
	return &keys{certificate: certificate, signing: data[signingKey]}
}

func generateKeys() (map[string][]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: serverName}, DNSNames: []string{serverName},
		NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return map[string][]byte{
		corev1.TLSCertKey:       pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		corev1.TLSPrivateKeyKey: private,
		signingKey:              []byte(rand.Text() + rand.Text()),
	}, err
}

// sign binds a task's token to the node that was handed it. Temporal's own tokens are plain data,
// which anyone can write for any task.
func (k *keys) sign(node string, token []byte) []byte {
	mac := hmac.New(sha256.New, k.signing)
	mac.Write([]byte(node + "\x00"))
	mac.Write(token)
	return append(mac.Sum(nil), token...)
}

// open returns Temporal's token, if it was signed for this node.
func (k *keys) open(node string, signed []byte) ([]byte, bool) {
	if len(signed) <= sha256.Size {
		return nil, false
	}
	token := signed[sha256.Size:]
	return token, hmac.Equal(signed, k.sign(node, token))
}
