package fakebmc

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/activities/power"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const nodeUUID = "00112233-4455-6677-8899-aabbccddeeff"

func find(ctx context.Context, secret map[string][]byte, id string) (power.System, error) {
	kube := secretReader{data: secret}
	return power.Find(ctx, kube, "gpuward", &v1alpha1.Redfish{SecretName: "bmc"}, "gpu-1", id)
}

type secretReader struct {
	client.Reader
	data map[string][]byte
}

func (r secretReader) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	into.(*corev1.Secret).Data = r.data
	return nil
}

// cycle takes the controller's rounds, each a simulated second after the last. In round crashAt, it dies between storing
// its intent and telling the BMC.
func cycle(t *testing.T, b *BMC, crashAt int) task.RunResult {
	now := time.Now()
	a := &record.Attempt{Timeout: 20 * time.Second, Deadline: now.Add(time.Minute)}
	for round := range 200 {
		now = now.Add(time.Second)
		system, err := find(t.Context(), b.Secret("gpu-1"), nodeUUID)
		move := power.View{Attempt: a, Config: &v1alpha1.Redfish{OffFor: "2s"}, Now: now, State: system.State, Err: err}.Next()
		if move.Result != nil {
			return *move.Result
		}
		a.Power = move.Power
		if move.Send != "" && round != crashAt {
			ctx, cancel := context.WithCancel(t.Context())
			if len(b.troubles) > 0 && b.troubles[0] == Timeout {
				time.AfterFunc(100*time.Millisecond, cancel)
			}
			if errors.Is(system.Reset(ctx, move.Send), power.ErrRefused) {
				a.Power.At = time.Time{}
			}
			cancel()
		}
		b.changing.Wait()
	}
	t.Fatalf("the cycle does not end: %+v", a.Power)
	return task.RunResult{}
}

func TestEveryVendorsHostIsCycledOnceWhateverGoesWrong(t *testing.T) {
	for name, vendor := range Vendors {
		for _, troubles := range [][]Trouble{nil, {Busy, Busy, 0, Busy}, {LostReply, LostReply}, {Timeout, 0, Timeout}, {Ignored, 0, Ignored}} {
			b := Start(Options{Vendor: vendor, UUID: nodeUUID, PlainHTTP: troubles != nil})
			b.Inject(troubles...)
			if ran := cycle(t, b, -1); ran.State != task.Finished || b.Changes() != "Off On" {
				t.Errorf("%s with %v: got %+v, and the power went %q", name, troubles, ran, b.Changes())
			}
			b.Stop()
		}
	}
}

func TestACrashInAnyRoundNeitherLeavesTheHostOffNorCyclesItTwice(t *testing.T) {
	for round := range 8 {
		b := Start(Options{Vendor: Vendors["Dell"], UUID: nodeUUID, PlainHTTP: true})
		if ran := cycle(t, b, round); ran.State != task.Finished || b.Changes() != "Off On" {
			t.Errorf("round %d: got %+v, and the power went %q", round, ran, b.Changes())
		}
		b.Stop()
	}
}

func TestAHostThatNeverGoesOffFailsTheAttempt(t *testing.T) {
	b := Start(Options{Vendor: Vendors["Lenovo"], UUID: nodeUUID, PlainHTTP: true})
	defer b.Stop()
	b.Inject(slices.Repeat([]Trouble{Ignored}, 100)...)
	if ran := cycle(t, b, -1); ran.State != task.Failed || b.Changes() != "" {
		t.Errorf("got %+v, and the power went %q", ran, b.Changes())
	}
}

func TestOnlyThisNodesSystemIsUsedAndOnlyOverTrustedTLS(t *testing.T) {
	const zeros = "00000000-0000-0000-0000-000000000000"
	for name, c := range map[string]struct{ atBMC, ofNode, key, value, want string }{
		"the other byte order":      {atBMC: "33221100-5544-7766-8899-AABBCCDDEEFF", ofNode: nodeUUID},
		"another host":              {atBMC: strings.Replace(nodeUUID, "ff", "00", 1), ofNode: nodeUUID, want: "another host's"},
		"firmware with none":        {atBMC: zeros, ofNode: zeros, want: "another host's"},
		"a Node with none":          {want: "no system UUID"},
		"no authority":              {nodeUUID, nodeUUID, "ca.crt", "", "ca.crt"},
		"a wrong password":          {nodeUUID, nodeUUID, "password", "wrong", "status 401"},
		"no address":                {nodeUUID, nodeUUID, "gpu-1", "", "no addressTemplate"},
		"a password in the address": {nodeUUID, nodeUUID, "gpu-1", "https://a:" + url.PathEscape(Password) + "@127.0.0.1:1", "with no password"},
	} {
		b := Start(Options{Vendor: Vendors["GB200"], UUID: c.atBMC})
		secret := b.Secret("gpu-1")
		secret[c.key] = []byte(c.value)
		_, err := find(t.Context(), secret, c.ofNode)
		if errors.Is(err, power.ErrUnusable) != (c.want != "") || (err == nil) != (c.want == "") ||
			!strings.Contains(fmt.Sprint(err), c.want) || strings.Contains(fmt.Sprint(err), "horse") {
			t.Errorf("%s: got %v", name, err)
		}
		b.Stop()
	}
}
