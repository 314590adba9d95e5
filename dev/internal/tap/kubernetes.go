package tap

import (
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// bookkeeping are resources whose writes say nothing about a node, or store nothing.
var bookkeeping = sets.New("leases", "tokenreviews", "selfsubjectaccessreviews")

// Kubernetes serves with the config's own certificate, and passes each client's token on.
func Kubernetes(config *rest.Config) (*Tap, error) {
	server, urlErr := url.Parse(config.Host)
	certificate, certErr := tls.X509KeyPair(config.CertData, config.KeyData)
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(config))
	if err := errors.Join(urlErr, certErr, err); err != nil {
		return nil, err
	}
	t, quiet := &Tap{calls: map[string]int{}}, log.New(io.Discard, "", 0)
	front := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(server) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(reply *http.Response) error {
			method, resource := reply.Request.Method, resourceOf(reply.Request.URL.Path)
			if method == http.MethodGet || bookkeeping.Has(resource) {
				return nil
			}
			t.count(method + " " + resource)
			if reply.StatusCode < http.StatusMultipleChoices && resource != "events" && t.loses() {
				return errors.New("lost")
			}
			return nil
		},
	})
	front.EnableHTTP2, front.Config.ErrorLog, front.TLS = true, quiet, &tls.Config{Certificates: []tls.Certificate{certificate}}
	front.StartTLS()
	t.Address, t.Close = front.URL, func() { _ = front.Config.Close() }
	return t, nil
}

// resourceOf turns /apis/GROUP/VERSION/namespaces/NS/pods/NAME/status into pods/status.
func resourceOf(path string) string {
	parts := strings.Split(strings.Trim(strings.Replace(path, "/api/", "/apis/core/", 1), "/"), "/")
	parts = parts[min(3, len(parts)-1):]
	if len(parts) > 2 && parts[0] == "namespaces" {
		parts = parts[2:]
	}
	if len(parts) > 2 {
		return parts[0] + "/" + parts[2]
	}
	return parts[0]
}
