package notify

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/settings"
)

func TestAMessageOfThousandsOfNodesStaysSmallAndCountsThemAll(t *testing.T) {
	var m message
	for i := range 5000 {
		long := strings.Repeat("x", 5000)
		m.matters = append(m.matters, Matter{Reason: NeedsHuman, Pool: "h100", Node: fmt.Sprint("gpu-", i), Message: describe(long, long)})
	}
	for want, payload := range map[string]map[string]any{`"omitted":4950`: m.cloudEvent("gpuward"), "and 4980 more": m.slack()} {
		body, err := json.Marshal(payload)
		if err != nil || len(body) > 64<<10 || !strings.Contains(string(body), want) || !strings.Contains(string(body), "5000 nodes need a person") {
			t.Errorf("want %s in at most 64 KiB; got %d bytes and %v: %.200s", want, len(body), err, body)
		}
	}
}

func TestAFailedDeliveryQuotesNeitherTheAddressNorTheAnswer(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/elsewhere" {
			http.Redirect(w, r, "/elsewhere?"+r.URL.Path, http.StatusTemporaryRedirect)
		}
	}))
	defer server.Close()
	expect := func(address, want string) {
		t.Helper()
		if err := (message{}).post(t.Context(), settings.Values{NotificationURL: address}, "gpuward"); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	expect(server.URL+"/secret", "the webhook answered with status 307")
	expect("https"+strings.TrimPrefix(server.URL, "http")+"/secret", "the webhook gave no answer: the TLS handshake or the connection failed")
	expect(server.URL+"/secret%zz", "the setting notification-url is no valid URL")
}
