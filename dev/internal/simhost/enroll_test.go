package simhost_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuward/gpuward/activities/registry"
	"github.com/gpuward/gpuward/dev/internal/fakeregistry"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/temporal/seal"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

type enrolling struct {
	rig
	registry *fakeregistry.Registry
}

func newEnrolling(t *testing.T) enrolling {
	fake := fakeregistry.Start()
	t.Cleanup(fake.Close)
	return enrolling{newRig(t, simhost.Options{Redeem: fake.Redeem}), fake}
}

func (e enrolling) prepare(outstanding string, want task.TokenState) task.EnrollmentState {
	e.t.Helper()
	state := result[task.EnrollmentState](e.rig, call(e.rig, task.PrepareEnrollment, task.EnrollmentQuery{Outstanding: outstanding}))
	if state.Token != want || !state.Offered || state.BootID != e.BootID() {
		e.t.Fatalf("got %+v, want the token %s", state, want)
	}
	return state
}

func (e enrolling) mint(key []byte) task.HostEnrollment {
	client := must(registry.NewClient(e.registry.URL, e.registry.APIToken, 0))
	token := must(client.Mint(e.t.Context(), must(client.EnsureZone(e.t.Context(), "a")), time.Hour))
	return task.HostEnrollment{TokenID: token.ID, Sealed: must(seal.Seal(key, e.Name(), token.ID, string(token.Secret)))}
}

// assertHidden looks for the enrollment tokens in the host's files, its log and its processes' arguments.
func (e enrolling) assertHidden() {
	e.t.Helper()
	var places []string
	for _, pid := range e.Processes() {
		places = append(places, fmt.Sprintf("/proc/%d/cmdline", pid))
	}
	_ = filepath.WalkDir(filepath.Dir(e.Root()), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places = append(places, path)
		}
		return nil
	})
	for _, place := range places {
		content, _ := os.ReadFile(place)
		for _, token := range e.registry.Tokens() {
			if bytes.Contains(content, []byte(token.Secret)) {
				e.t.Errorf("%s holds a token", place)
			}
		}
	}
}

func TestAHostEnrollsOnceEvenIfItsAgentDiesMeanwhile(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t)
	if reading := e.inspect(task.Inspection{Start: true}); reading.Service.State != v1alpha1.ServiceUnknown || len(reading.Findings) > 0 {
		t.Fatalf("an unenrolled host reads as %+v", reading)
	}
	key := e.prepare("", task.TokenAbsent).PublicKey
	enrollment, release := e.mint(key), must(e.Block(simhost.SaveToken))
	first := call(e.rig, task.EnrollHost, enrollment)
	eventually(t, "the token to be redeemed", func() bool { return len(e.registry.Hosts()) == 1 })
	e.KillAgent()
	e.do(workflows.TerminateWorkflow(t.Context(), first.GetID(), "", "its retry would take a heartbeat's timeout"))
	e.do(e.StartAgent())
	if !e.prepare(enrollment.TokenID, task.TokenUnknown).Installing {
		t.Fatal("the installer is not seen")
	}
	e.assertHidden()

	release()
	e.expect(call(e.rig, task.EnrollHost, enrollment), task.Finished, "")
	e.prepare(enrollment.TokenID, task.TokenPresent)
	e.awaitState(v1alpha1.ServiceHealthy)
	e.do(e.Break(simhost.Nothing))
	e.expect(call(e.rig, task.EnrollHost, e.mint(key)), task.NotStarted, "never enrolled again")
	e.awaitOperations(simhost.Enroll)
	e.assertHidden()
}

func TestATokenThatMayHaveBeenRevokedNeverStarts(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t)
	late := e.mint(e.prepare("", task.TokenAbsent).PublicKey)
	key := e.prepare(late.TokenID, task.TokenAbsent).PublicKey
	if again := e.prepare(late.TokenID, task.TokenAbsent).PublicKey; !bytes.Equal(key, again) {
		t.Fatal("a retry changed the key")
	}
	e.expect(call(e.rig, task.EnrollHost, late), task.NotStarted, "withdrawn")
	e.do(os.RemoveAll(filepath.Join(e.StateDir(), "attempts")))
	e.expect(call(e.rig, task.EnrollHost, late), task.NotStarted, "not sealed to")
	e.awaitOperations()

	expired := e.mint(key)
	e.registry.Expire()
	if ran := result[task.RunResult](e.rig, call(e.rig, task.EnrollHost, expired)); ran != (task.RunResult{State: task.Failed, Detail: "sim exited with status 1"}) {
		t.Fatalf("an installer that prints its token gave %+v", ran)
	}
	e.assertHidden()
}

func TestNothingIsEnrolledWhileTheTokensFileCannotBeRead(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t)
	enrollment := e.mint(e.prepare("", task.TokenAbsent).PublicKey)
	e.do(os.WriteFile(filepath.Join(e.Root(), simhost.EnvironmentFile), []byte("AUTH_TOKEN='cut off"), 0o600))
	e.prepare(enrollment.TokenID, task.TokenUnknown)
	e.expect(call(e.rig, task.EnrollHost, enrollment), task.NotStarted, "cannot tell")
	e.awaitOperations()
}
