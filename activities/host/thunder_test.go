package host

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gpuward/gpuward/internal/temporal/seal"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	thunderUp   = `{"healthy": true, "config": {"authTokenConfigured": true}}`
	thunderDown = `{"healthy": false, "service": {"active": "failed"}, "config": {"authTokenConfigured": true}}`
)

func newThunder(t *testing.T, publisher http.HandlerFunc) *rig {
	server := httptest.NewServer(publisher)
	t.Cleanup(server.Close)
	r := newRig(t)
	r.program("thunder", `if [ "$1" = status ]; then cat status; exit 1; fi; echo "$THUNDERD_TRANSIENT $*" >>log`)
	r.program("installer", `env | grep ^THUNDER | grep -v URL | sort | xargs >>log`)
	r.write("usr/local/bin/thunderd", "one")
	r.open(fmt.Sprintf("service: {profile: thunder, thunder: {installer: [installer], centralURL: '%s', artifactBase: '%[1]s/files/', portRange: 1-9}}", server.URL))
	return r
}

func hash(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestThePublishedChecksumIsLookedUpOnlyWhileThunderIsUnhealthy(t *testing.T) {
	var asked atomic.Int32
	r := newThunder(t, func(w http.ResponseWriter, request *http.Request) {
		if asked.Add(1); request.URL.Path == "/files/sha256sums.txt" {
			fmt.Fprintf(w, "%s  thunder\r\n%s  thunderd.sig\r\n%s *thunderd\r\n", hash("cli"), hash("sig"), hash("newer"))
		}
	})
	r.write("status", thunderUp)
	if r.expectService("Healthy " + hash("one")); asked.Load() != 0 {
		t.Fatal("a healthy host asked the publisher")
	}
	r.write("status", thunderDown)
	if reading := r.expectService("Unhealthy service-unhealthy " + hash("one")); reading.Service.Published != hash("newer") || asked.Load() != 1 {
		t.Fatalf("after %d requests got %+v", asked.Load(), reading.Service)
	}
	r.write("usr/local/bin/thunderd", "newer")
	r.write("status", thunderUp)
	if reading := r.expectService("Healthy " + hash("newer")); reading.Service.Published != "" {
		t.Fatalf("got %+v", reading.Service)
	}
}

func TestAPublisherThatMisbehavesGivesNoVersion(t *testing.T) {
	line := hash("two") + "  thunderd\n"
	for want, publisher := range map[string]http.HandlerFunc{
		"deadline":    func(_ http.ResponseWriter, request *http.Request) { <-request.Context().Done() },
		"longer than": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat(line, 10000)) },
		"status 404":  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, line, http.StatusNotFound) },
		"no line":     func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "--force  thunderd") },
	} {
		r := newThunder(t, publisher)
		if want == "deadline" {
			r.config.Checks.Timeout.Duration = 50 * time.Millisecond
		}
		if version, err := r.lookUpPublished(t.Context()); version != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %q and %v, want %q", version, err, want)
		}
	}
}

func TestThunderIsCalledAsItExpects(t *testing.T) {
	r := newThunder(t, http.NotFound)
	const up = "1 up --ip 192.0.2.1 --zone zone-a --node-name gpu-1\n"
	const host = "THUNDERD_IP=192.0.2.1 THUNDERD_NODE_NAME=gpu-1 THUNDERD_PORT_RANGE=1-9 THUNDERD_TRANSIENT=1 "
	for action, want := range map[v1alpha1.Action]string{
		v1alpha1.ActionRestart: up, v1alpha1.ActionReinstall: host + "THUNDER_ZONE=zone-a\n" + up,
		v1alpha1.ActionUpdate: "1 update\n", v1alpha1.ActionRollback: "1 update --rollback\n",
	} {
		r.write("log", "")
		if r.repair(action, "", task.Finished); r.read("log") != want {
			t.Errorf("%s ran %q", action, r.read("log"))
		}
	}
	r.write("log", "")
	key := must(r.prepareEnrollment(t.Context(), task.EnrollmentQuery{Target: target})).PublicKey
	must(r.enroll(t.Context(), task.HostEnrollment{Target: target, TokenID: "id", Sealed: must(seal.Seal(key, target.Node, "id", "once"))}))
	if log := r.read("log"); log != host+"THUNDER_ENROLLMENT_TOKEN=once THUNDER_INSTALL_MODE=thunderd THUNDER_ZONE=zone-a\n" {
		t.Errorf("enrollment ran %q", log)
	}
}

func TestEitherTheStatusOrTheFileProvesThatThunderIsEnrolled(t *testing.T) {
	for _, c := range []struct {
		status, file string
		want         task.TokenState
	}{
		{thunderDown, "", task.TokenPresent},
		{`{"healthy": false}`, "THUNDERD_AUTH_TOKEN=x", task.TokenPresent},
		{"panic", "THUNDERD_AUTH_TOKEN=x\nTHUNDERD_AUTH_TOKEN=", task.TokenAbsent},
		{`{"healthy": false}`, "THUNDERD_AUTH_TOKEN='x", task.TokenUnknown},
	} {
		r := newThunder(t, http.NotFound)
		r.write("status", c.status)
		r.write("etc/thunder/thunderd.env", c.file)
		if got, _ := r.authToken(t.Context()); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestAnEnrolledHostWithoutItsBinaryIsFaultyAndANewOneIsNot(t *testing.T) {
	r := newThunder(t, http.NotFound)
	r.do(os.Remove(r.dir + "/usr/local/bin/thunder"))
	r.do(os.Remove(r.dir + "/usr/local/bin/thunderd"))
	r.expectService("Unknown")
	r.write("etc/thunder/thunderd.env", "THUNDERD_AUTH_TOKEN=x")
	r.expectService("Unhealthy service-missing")
}

func TestThunderAdvertisesTheAddressInTheNodesLabel(t *testing.T) {
	r := newThunder(t, http.NotFound)
	r.live.Load().Labels["thundercompute.com/advertised-ip"] = "203.0.113.7"
	must(r.run(t.Context(), task.HostRun{Target: target, Attempt: "1", BootID: "boot", Action: v1alpha1.ActionRestart, EvenIfHealthy: true}))
	if got := r.read("log"); !strings.Contains(got, "up --ip 203.0.113.7 ") {
		t.Errorf("got %q", got)
	}
}
