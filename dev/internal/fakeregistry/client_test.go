package fakeregistry_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/activities/registry"
	"github.com/gpuward/gpuward/dev/internal/fakeregistry"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T) (*fakeregistry.Registry, *registry.Client) {
	fake := fakeregistry.Start()
	t.Cleanup(fake.Close)
	return fake, must(registry.NewClient(fake.URL+"/api/v1/", fake.APIToken+"\n", 0))
}

func TestATokenMakesOneHostAndRevokingItDeletesThatHost(t *testing.T) {
	fake, client := start(t)
	token := must(client.Mint(t.Context(), must(client.EnsureZone(t.Context(), "a")), time.Minute))
	if left := time.Until(token.ExpiresAt); left <= 0 || left > time.Minute {
		t.Errorf("the token lasts %v", left)
	}
	if shown := fmt.Sprintf("%v %#v %s", token, token, must(json.Marshal(token))); strings.Contains(shown, string(token.Secret)) {
		t.Errorf("the secret shows in %s", shown)
	}
	must(fake.Redeem("gpu-1", string(token.Secret)))
	if _, err := fake.Redeem("gpu-2", string(token.Secret)); err == nil || len(fake.Hosts()) != 1 {
		t.Fatalf("a second use gave %v and the hosts %v", err, fake.Hosts())
	}
	if err := errors.Join(client.Revoke(t.Context(), token.ID), client.Revoke(t.Context(), token.ID)); err != nil || len(fake.Hosts()) != 0 {
		t.Fatalf("revoking twice gave %v and the hosts %v", err, fake.Hosts())
	}
}

func TestEveryCallerGetsTheSameZone(t *testing.T) {
	fake, client := start(t)
	fake.AddZone("z2", "twice")
	fake.AddZone("z1", "twice")
	if id := must(client.EnsureZone(t.Context(), "twice")); id != "z1" {
		t.Errorf("of equal names it took %s", id)
	}
	fake.Fail(fakeregistry.EnsureZone, http.StatusNotFound, fakeregistry.LostReply)
	if must(client.EnsureZone(t.Context(), "other revision")); fake.Calls(fakeregistry.CreateZone) != 1 {
		t.Error("it did not fall back on POST /zones")
	}
	if _, err := client.EnsureZone(t.Context(), "lost"); err == nil {
		t.Error("a lost reply is no error")
	}
	if must(client.EnsureZone(t.Context(), "lost")); fake.Calls(fakeregistry.EnsureZone) != 2 {
		t.Error("it made the zone again")
	}
}

func TestAFailedMintIsNeverRepeatedAndSaysWhatKindItIs(t *testing.T) {
	fake, client := start(t)
	zone := must(client.EnsureZone(t.Context(), "a"))
	fake.Fail(fakeregistry.Mint, fakeregistry.TooManyRequests, fakeregistry.ServerError, fakeregistry.LostReply, fakeregistry.Timeout)
	for _, pause := range []time.Duration{time.Second, 0} {
		_, err := client.Mint(t.Context(), zone, 0)
		if refusal, ok := errors.AsType[*registry.Error](err); !ok || !refusal.Passing() || refusal.RetryAfter != pause {
			t.Errorf("got %#v, want a passing refusal with a pause of %v", err, pause)
		}
	}
	hasty := must(registry.NewClient(fake.URL, fake.APIToken, 300*time.Millisecond))
	for _, client := range []*registry.Client{client, hasty} {
		if _, err := client.Mint(t.Context(), zone, 0); err == nil || !strings.Contains(err.Error(), "did not answer") {
			t.Errorf("got %v", err)
		}
	}
	if tokens := fake.Tokens(); len(tokens) != 1 {
		t.Errorf("only the lost reply should have left a token: %v", tokens)
	}
}

func TestAWrongAPITokenNeedsAPersonAndIsNotEchoed(t *testing.T) {
	fake, _ := start(t)
	_, err := must(registry.NewClient(fake.URL, "hunter2", 0)).EnsureZone(t.Context(), "a")
	if refusal, ok := errors.AsType[*registry.Error](err); !ok || refusal.Passing() || strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("got %v", err)
	}
}

func TestAStrangeReplyIsAnErrorThatQuotesNothing(t *testing.T) {
	for want, reply := range map[string]http.HandlerFunc{
		"not the JSON": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"enrollmentToken": "hunter2`) },
		"lacks":        func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"enrollmentToken": "hunter2"}`) },
		"longer than":  func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("hunter2", 1<<20)) },
		"status 502":   func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<p>hunter2", http.StatusBadGateway) },
		"status 302":   func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) },
	} {
		server := httptest.NewServer(reply)
		_, err := must(registry.NewClient(server.URL, "api-token", 0)).Mint(t.Context(), "z", 0)
		server.Close()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadSettingsAreRefusedWithoutBeingQuoted(t *testing.T) {
	for _, settings := range [][2]string{{"", "t"}, {"127.0.0.1", "t"}, {"http://u:hunter2@127.0.0.1", "t"}, {"http://127.0.0.1", " "}, {"http://127.0.0.1", "hunter2\nx"}} {
		if _, err := registry.NewClient(settings[0], settings[1], 0); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", settings, err)
		}
	}
}
