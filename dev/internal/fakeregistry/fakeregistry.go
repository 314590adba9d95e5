// Package fakeregistry stands in for the control plane with which hosts enroll. It listens on loopback.
package fakeregistry

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"
)

// Call is one route of the API.
type Call string

// The calls that enrollment makes. CreateZone is what another revision of the API has in place of EnsureZone.
const (
	ListZones  Call = "GET /api/v1/zones"
	EnsureZone Call = "POST /api/v1/zones/ensure"
	CreateZone Call = "POST /api/v1/zones"
	Mint       Call = "POST /api/v1/enrollment-tokens"
	Revoke     Call = "DELETE /api/v1/enrollment-tokens/{id}/node"
)

// Fault is what goes wrong with one request: one of these, or an HTTP status such as Fault(409).
type Fault int

// The faults. Only with LostReply does the call take effect.
const (
	// Timeout answers nothing until the client gives up.
	Timeout Fault = -1
	// LostReply carries the call out, and then drops the connection.
	LostReply Fault = -2
	// TooManyRequests asks for a pause of one second.
	TooManyRequests Fault = http.StatusTooManyRequests
	ServerError     Fault = http.StatusServiceUnavailable
)

// Token is what the registry knows about an enrollment token.
type Token struct {
	ID, Secret, ZoneID string
	ExpiresAt          time.Time
	Revoked            bool
	// Hostname and AuthToken are set once it is redeemed.
	Hostname, AuthToken string
}

// Usable says whether the token could still make a host.
func (t Token) Usable() bool { return !t.Revoked && t.Hostname == "" && time.Now().Before(t.ExpiresAt) }

// Registry is a running stand-in. Its methods are safe for concurrent use.
type Registry struct {
	// URL and APIToken are what a client needs.
	URL, APIToken string

	server *httptest.Server
	closed chan struct{}

	mu     sync.Mutex
	zones  []zone
	tokens []Token
	stock  map[string]Stock
	faults map[Call][]Fault
	calls  map[Call]int
}

// Start returns an empty registry.
func Start() *Registry {
	r := &Registry{
		APIToken: "api-" + rand.Text(),
		closed:   make(chan struct{}),
		stock:    map[string]Stock{},
		faults:   map[Call][]Fault{},
		calls:    map[Call]int{},
	}
	mux := http.NewServeMux()
	for call, handle := range map[Call]handler{
		ListZones: r.listZones, EnsureZone: r.ensureZone, CreateZone: r.createZone, Mint: r.mint, Revoke: r.revoke,
		ListHosts: r.listHosts, ListClients: r.listClients, ListTargets: r.listTargets,
	} {
		mux.HandleFunc(string(call), func(w http.ResponseWriter, request *http.Request) { r.serve(call, handle, w, request) })
	}
	r.server = httptest.NewServer(mux)
	r.URL = r.server.URL
	return r
}

// Close stops the server.
func (r *Registry) Close() {
	close(r.closed)
	r.server.Close()
}

// Fail makes the next requests of one call go wrong, one fault for each.
func (r *Registry) Fail(call Call, faults ...Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.faults[call] = append(r.faults[call], faults...)
}

// Calls counts the requests of one call, failed ones too.
func (r *Registry) Calls(call Call) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[call]
}

// AddZone makes a zone, even if another has that name.
func (r *Registry) AddZone(id, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.zones = append(r.zones, zone{id, name})
}

// Tokens are all that were ever minted, oldest first.
func (r *Registry) Tokens() []Token {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.tokens)
}

// Expire ends the lifetime of every token minted so far.
func (r *Registry) Expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.tokens {
		r.tokens[i].ExpiresAt = time.Now()
	}
}

// Hosts lists the name of each registered host. One that enrolled twice appears twice.
func (r *Registry) Hosts() []string {
	var hosts []string
	for _, token := range r.Tokens() {
		if token.Hostname != "" && !token.Revoked {
			hosts = append(hosts, token.Hostname)
		}
	}
	return hosts
}

// Redeem is what an installer does. It fits simhost.Options.Redeem.
func (r *Registry) Redeem(hostname, secret string) (authToken string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.tokens, func(t Token) bool { return t.Secret == secret && t.Usable() })
	if i < 0 {
		return "", errors.New("the token is unknown, used, revoked or expired")
	}
	r.tokens[i].Hostname, r.tokens[i].AuthToken = hostname, "auth-"+rand.Text()
	return r.tokens[i].AuthToken, nil
}

func (r *Registry) serve(call Call, handle handler, w http.ResponseWriter, request *http.Request) {
	in := input{tokenID: request.PathValue("id"), ZoneID: cmp.Or(request.PathValue("zone"), request.URL.Query().Get("zoneId"))}
	body, _ := io.ReadAll(io.LimitReader(request.Body, 64<<10))
	fault := r.nextFault(call)
	var out reply
	switch {
	case fault == Timeout:
		select {
		case <-request.Context().Done():
		case <-r.closed:
		}
		panic(http.ErrAbortHandler)
	case fault > 0:
		out = refusal(int(fault), "an injected fault")
	case request.Header.Get("Authorization") != "Bearer "+r.APIToken:
		// Some servers are this careless, and a client must not pass it on.
		out = refusal(http.StatusUnauthorized, fmt.Sprintf("%q is not valid", request.Header.Get("Authorization")))
	case request.Method == http.MethodPost && json.Unmarshal(body, &in) != nil:
		out = refusal(http.StatusBadRequest, "the body is not JSON")
	default:
		r.mu.Lock()
		out = handle(in)
		r.mu.Unlock()
	}
	if fault == LostReply {
		panic(http.ErrAbortHandler)
	}
	out.write(w)
}

func (r *Registry) nextFault(call Call) (fault Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[call]++
	if queue := r.faults[call]; len(queue) > 0 {
		fault, r.faults[call] = queue[0], queue[1:]
	}
	return fault
}
