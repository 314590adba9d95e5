// Package power switches hosts off and on through their BMCs, by Redfish. It is exported for the controller's wiring,
// and is no API for other programs.
package power

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/internal/pool/redfish"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"

	corev1 "k8s.io/api/core/v1"
)

const (
	requestTimeout = 20 * time.Second
	maxAnswer      = 1 << 20
	// maxSystems bounds the search of one BMC. An HGX machine lists its baseboard beside the host.
	maxSystems = 16
)

// The power states that are settled, and the two types of reset that every vendor allows.
const (
	On       = "On"
	Off      = "Off"
	ForceOff = "ForceOff"
)

var (
	// ErrUnusable is a fault of the configuration, which trying again cannot mend.
	ErrUnusable = errors.New("cannot use the BMC")
	// ErrRefused means that the BMC has answered, and has done nothing.
	ErrRefused = errors.New("the BMC refuses")
)

func unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnusable, fmt.Sprintf(format, args...))
}

// bmc uses basic authentication, which leaves no session behind after a crash.
type bmc struct {
	address            *url.URL
	username, password string
	client             *http.Client
}

// System is one host, as its BMC has just shown it.
type System struct {
	State  string
	bmc    *bmc
	target string
}

// Find returns the system that has this UUID, at the node's BMC. Nothing of the Node but its name decides the address.
func Find(ctx context.Context, kube client.Reader, namespace string, config *v1alpha1.Redfish, node, uuid string) (System, error) {
	var secret corev1.Secret
	err := kube.Get(ctx, client.ObjectKey{Namespace: namespace, Name: config.SecretName}, &secret)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return System{}, unusable("%v; create it, and list it in the chart's rungRights.bmcSecrets", err)
	} else if err != nil {
		return System{}, err
	}
	b, err := connect(secret.Data, config, node)
	if err != nil {
		return System{}, err
	}
	return b.find(ctx, uuid)
}

func connect(secret map[string][]byte, config *v1alpha1.Redfish, node string) (*bmc, error) {
	// A file that an editor has saved ends in a line break, which is no part of a password.
	line := func(key string) string { return strings.TrimRight(string(secret[key]), "\r\n") }
	b := &bmc{username: line("username"), password: line("password")}
	address := redfish.FillTemplate(config.AddressTemplate, node)
	if !slices.Contains([]string{"username", "password", "ca.crt"}, node) {
		address = cmp.Or(line(node), address)
	}
	var err error
	if b.username == "" || b.password == "" {
		return nil, unusable("Secret %s needs the keys username and password", config.SecretName)
	} else if address == "" {
		return nil, unusable("Secret %s has no key %s, and the rung no addressTemplate", config.SecretName, node)
	} else if b.address, err = redfish.Address(address); err != nil {
		return nil, unusable("%v", err)
	}
	trust := &tls.Config{MinVersion: tls.VersionTLS12}
	if authorities := secret["ca.crt"]; len(authorities) > 0 {
		trust.RootCAs = x509.NewCertPool()
		if !trust.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, unusable("ca.crt in Secret %s has no certificate in PEM", config.SecretName)
		}
	}
	// BMCs have few connections to spare, and some spoil compressed answers.
	transport := &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true, DisableCompression: true}
	b.client = &http.Client{Timeout: requestTimeout, Transport: transport, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if !b.owns(next.URL) || next.Method != earlier[0].Method || len(earlier) > 3 {
			return http.ErrUseLastResponse
		}
		return nil
	}}
	return b, nil
}

// owns keeps the password from going wherever the BMC's answers may point.
func (b *bmc) owns(u *url.URL) bool { return u.Scheme == b.address.Scheme && u.Host == b.address.Host }

func (b *bmc) find(ctx context.Context, uuid string) (System, error) {
	var systems struct {
		Members []struct {
			Path string `json:"@odata.id"`
		}
	}
	if uuid == "" {
		return System{}, unusable("the Node has no system UUID to compare with the BMC's")
	}
	if err := b.call(ctx, http.MethodGet, "/redfish/v1/Systems", nil, &systems); err != nil {
		return System{}, err
	}
	var failure error
	for _, member := range systems.Members[:min(len(systems.Members), maxSystems)] {
		var system struct {
			UUID, PowerState string
			Actions          struct {
				Reset struct{ Target string } `json:"#ComputerSystem.Reset"`
			}
		}
		failure = cmp.Or(failure, b.call(ctx, http.MethodGet, member.Path, nil, &system))
		if target := system.Actions.Reset.Target; target != "" && sameUUID(system.UUID, uuid) {
			return System{State: text.Line(system.PowerState, 32), bmc: b, target: target}, nil
		}
	}
	return System{}, cmp.Or(failure, unusable("no system at %s has the node's UUID %.64q, so the address may be another host's", b.address.Host, uuid))
}

// sameUUID allows for SMBIOS, whose first three fields are little-endian since version 2.6, and which BMCs read either way.
// Firmware that has no UUID gives all zeros, or all ones.
func sameUUID(a, b string) bool {
	first, errA := uuid.Parse(a)
	second, errB := uuid.Parse(b)
	swapped := second
	for _, field := range [][]byte{swapped[:4], swapped[4:6], swapped[6:8]} {
		slices.Reverse(field)
	}
	return errA == nil && errB == nil && first != uuid.Nil && first != uuid.Max && (first == second || first == swapped)
}

// Reset asks for On or ForceOff. The change comes later, if at all.
func (s System) Reset(ctx context.Context, kind string) error {
	return s.bmc.call(ctx, http.MethodPost, s.target, fmt.Appendf(nil, `{"ResetType":%q}`, kind), nil)
}

// call returns errors that quote nothing of the answer, which may echo the request.
func (b *bmc) call(ctx context.Context, method, path string, body []byte, answer any) error {
	address, err := b.address.Parse(path)
	if err != nil || !b.owns(address) {
		return unusable("%s links to another address", b.address.Host)
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth(b.username, b.password)
	request.Header.Set("Accept", "application/json")
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := b.client.Do(request)
	if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unusable("%v; put the certificate of %s, or of its authority, into the Secret's ca.crt", untrusted.Err, b.address.Host)
	} else if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("%s gives no answer: %w", b.address.Host, failure.Err)
	}
	defer response.Body.Close()
	return b.read(response, answer)
}

func (b *bmc) read(response *http.Response, answer any) error {
	switch status := response.StatusCode; {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: %w this user (%s answers with status %d)", ErrUnusable, ErrRefused, b.address.Host, status)
	case status/100 == 4 || status == http.StatusServiceUnavailable: // iDRAC and iLO answer 400 while they are busy
		return fmt.Errorf("%w: %s answers with status %d", ErrRefused, b.address.Host, status)
	case status/100 != 2:
		return fmt.Errorf("%s answers with status %d", b.address.Host, status)
	case answer != nil && json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(answer) != nil:
		return fmt.Errorf("%s answers with no JSON of at most %d bytes", b.address.Host, maxAnswer)
	}
	return nil
}
