// Package fakebmc stands in for a BMC that speaks Redfish, on loopback.
package fakebmc

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// The only account.
const (
	Username = "operator"
	Password = "correct horse"
)

// Trouble is what becomes of one reset.
type Trouble int

// The troubles.
const (
	// Busy refuses it.
	Busy Trouble = iota + 1
	// LostReply carries it out, and closes the connection with no answer.
	LostReply
	// Timeout does nothing, and gives no answer until the client gives up.
	Timeout
	// Ignored accepts it, and does nothing.
	Ignored
)

// Options describe a BMC.
type Options struct {
	Vendor Vendor
	UUID   string
	// Delay is how long a change of power takes.
	Delay time.Duration
	// Switch, if set, is called as the power changes.
	Switch func(on bool)
	// PlainHTTP does without TLS.
	PlainHTTP bool
}

// BMC is a running one, whose host is on at first.
type BMC struct {
	*httptest.Server
	options  Options
	changing sync.WaitGroup

	mu       sync.Mutex
	power    string
	troubles []Trouble
	changes  []string
}

// Start starts a BMC.
func Start(options Options) *BMC {
	b := &BMC{options: options, power: "On"}
	b.Server = httptest.NewUnstartedServer(http.HandlerFunc(b.serve))
	b.Config.ErrorLog = log.New(io.Discard, "", 0) // tests refuse its certificate on purpose
	if options.PlainHTTP {
		b.Start()
	} else {
		b.StartTLS()
	}
	return b
}

// Stop also waits for a change that is under way.
func (b *BMC) Stop() {
	b.CloseClientConnections()
	b.Close()
	b.changing.Wait()
}

// Secret is what a redfish rung needs to reach the BMC for this node.
func (b *BMC) Secret(node string) map[string][]byte {
	data := map[string][]byte{"username": []byte(Username), "password": []byte(Password + "\n"), node: []byte(b.URL)}
	if !b.options.PlainHTTP {
		data["ca.crt"] = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.Certificate().Raw})
	}
	return data
}

// Inject has the next resets meet these troubles, one each. Zero is none.
func (b *BMC) Inject(troubles ...Trouble) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.troubles = append(b.troubles, troubles...)
}

// Changes are the states that the power has reached, in order, with a blank between them.
func (b *BMC) Changes() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Join(b.changes, " ")
}

func (b *BMC) serve(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	path := strings.TrimSuffix(r.URL.Path, "/")
	resource := b.options.Vendor.resources(b.options.UUID, b.power)[path]
	b.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	switch user, password, _ := r.BasicAuth(); {
	case strings.HasPrefix(path, systems) && (user != Username || password != Password):
		refuse(w, http.StatusUnauthorized, "Base.1.8.NoValidSession")
	case r.Method == http.MethodPost && path == systems+"/"+b.options.Vendor.System+"/Actions/ComputerSystem.Reset":
		b.reset(w, r)
	case r.Method == http.MethodGet && resource != nil:
		resource["@odata.id"] = path
		_ = json.NewEncoder(w).Encode(resource) // the client may have gone
	default:
		refuse(w, http.StatusNotFound, "Base.1.8.ResourceMissingAtURI")
	}
}

func refuse(w http.ResponseWriter, status int, id string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"error": {"code": %q, "message": "refused"}}`, id)
}

func (b *BMC) reset(w http.ResponseWriter, r *http.Request) {
	var request struct{ ResetType string }
	body, _ := io.ReadAll(io.LimitReader(r.Body, 1<<10))
	if json.Unmarshal(body, &request) != nil || !slices.Contains(b.options.Vendor.resetTypes(), request.ResetType) {
		refuse(w, http.StatusBadRequest, "Base.1.8.ActionParameterValueNotInList")
		return
	}
	switch b.accept(request.ResetType) {
	case Busy:
		refuse(w, http.StatusBadRequest, cmp.Or(b.options.Vendor.Busy, "Base.1.8.ResourceInUse"))
	case LostReply:
		panic(http.ErrAbortHandler)
	case Timeout:
		<-r.Context().Done()
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// accept begins the change, unless a trouble prevents that. A BMC is busy while it changes the power, and also answers
// so when it is asked for the state that it has.
func (b *BMC) accept(kind string) (trouble Trouble) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.troubles) > 0 {
		trouble, b.troubles = b.troubles[0], b.troubles[1:]
	}
	states := map[string][]string{"On": {"On"}, "ForceOff": {"Off"}, "GracefulShutdown": {"Off"}}[kind]
	if states == nil {
		states = []string{"Off", "On"}
	}
	if strings.HasPrefix(b.power, "Powering") || b.power == states[0] {
		return Busy
	}
	if trouble == 0 || trouble == LostReply {
		b.power = "Powering" + states[0]
		b.changing.Go(func() { b.change(states) })
	}
	return trouble
}

func (b *BMC) change(states []string) {
	for _, state := range states {
		time.Sleep(b.options.Delay)
		if b.options.Switch != nil {
			b.options.Switch(state == "On")
		}
		b.mu.Lock()
		b.power, b.changes = state, append(b.changes, state)
		b.mu.Unlock()
	}
}
