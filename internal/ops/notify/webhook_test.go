package notify

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/ops/settings"
)

func TestAMessageOfThousandsOfNodesStaysSmallAndCountsThemAll(t *testing.T) {
	var m message
	for i := range 5000 {
		long := strings.Repeat("x", 5000)
		m.matters = append(m.matters, PendingAction{Reason: NeedsHuman, Pool: "h100", Node: fmt.Sprint("gpu-", i), Message: describe(long, long)})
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

func TestAMessageNamesItsClusterAndFitsSlacksHeader(t *testing.T) {
	m := message{cluster: "prod-eu"}
	for _, reason := range reasons {
		m.matters = append(m.matters, slices.Repeat([]PendingAction{{Reason: reason}}, 1000)...)
	}
	header := m.slack()["blocks"].([]map[string]any)[0]["text"].(map[string]any)["text"].(string)
	if !strings.HasPrefix(header, "gpuward in prod-eu: ") || len(header) > 150 {
		t.Errorf("the header has %d characters: %s", len(header), header)
	}
	for cluster, want := range map[string]string{"prod-eu": "/gpuward/prod-eu/ops", "": "/gpuward/ops"} {
		if source := (message{cluster: cluster}).cloudEvent("ops")["source"]; source != want {
			t.Errorf("got %s, want %s", source, want)
		}
	}
}

// The CloudEvents webhook specification has a sender observe Retry-After, and name itself in WebHook-Request-Origin.
func TestTheNextTryWaitsAsLongAsTheReceiverAsks(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"120": 2 * time.Minute, time.Now().Add(30 * time.Minute).UTC().Format(http.TimeFormat): 30 * time.Minute,
		"99999999999": time.Hour, "": 0, "soon": 0, "-60": 0,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if origin := r.Header.Get("WebHook-Request-Origin"); origin != "prod-eu" {
				t.Errorf("the origin is %q", origin)
			}
			w.Header().Set("Retry-After", header)
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		var n Notifier
		n.backOff(message{cluster: "prod-eu"}.post(t.Context(), settings.Values{NotificationURL: server.URL}, "gpuward"))
		server.Close()
		if got := time.Until(n.due).Round(time.Minute); got != want {
			t.Errorf("after Retry-After %q the next try is in %s, want %s", header, got, want)
		}
	}
}

// RFC 9110, section 10.2.3: the header is a number of seconds, or a date.
func TestARefusalSaysWhenToTryAgain(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.URL.Query().Get("after"))
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer server.Close()
	date := time.Now().Add(10 * time.Minute).UTC().Format(http.TimeFormat)
	for header, want := range map[string]time.Duration{"120": 2 * time.Minute, date: 10 * time.Minute, "soon": 0, "-60": 0, "99999999": maxRetryAfter} {
		err := (message{}).post(t.Context(), settings.Values{NotificationURL: server.URL + "?after=" + url.QueryEscape(header)}, "gpuward")
		if refused, ok := errors.AsType[*refusal](err); !ok || refused.retryAfter.Round(time.Minute) != want {
			t.Errorf("%q: got %#v, want %v", header, err, want)
		}
	}
}
