package registry

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAnAnswerWithoutItsListIsAFailedReadAndNotAnEmptyZone(t *testing.T) {
	for _, broken := range []string{"", "/api/v1/zones", "/api/v1/hosts", "/api/v1/clients"} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, cmp.Or(map[string]string{broken: `{}`}[r.URL.Path], `{"zones":[{"zoneId":"z","displayName":"a"}],"hosts":null,"clients":[]}`))
		}))
		defer server.Close()
		client, err := NewClient(server.URL, "token", 0)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := client.Stock(t.Context(), nil); (err != nil) != (broken != "") {
			t.Errorf("with %q broken: %v", broken, err)
		}
	}
}
