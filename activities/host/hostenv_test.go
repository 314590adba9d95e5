package host

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const withEnvFile = `service: {profile: command, check: [sh, -c, 'echo >>checks'], unhealthyExitCodes: [1],
  restart: [sh, -c, 'cat etc/env; exit 1'], environmentFile: /etc/env, authTokenKey: TOKEN}`

func (r *rig) monitor() {
	ctx, cancel := context.WithCancel(r.t.Context())
	var monitor sync.WaitGroup
	monitor.Go(func() { r.Monitor(ctx) })
	r.t.Cleanup(func() {
		cancel()
		monitor.Wait()
	})
}

func TestVariablesAreMergedOnceTheNodeIsInAnEnforcingPool(t *testing.T) {
	t.Setenv(hostEnvPrefix+"PROXY", "password hunter2")
	t.Setenv(hostEnvPrefix+"TOKEN", "hunter2")
	t.Setenv(hostEnvPrefix+"9", "hunter2")
	r := newRig(t)
	r.write("etc/env", "TOKEN=mine\nPROXY=old\n")
	enforced := r.live.Swap(&corev1.Node{})
	r.open(withEnvFile)
	r.monitor()
	r.eventually("some checks", func() bool { return len(r.read("checks")) > 3 })
	if file := r.read("etc/env"); file != "TOKEN=mine\nPROXY=old\n" {
		t.Fatalf("a host that is only observed was changed to %q", file)
	}
	r.live.Store(enforced)
	r.eventually("the merge", func() bool { return r.read("etc/env") == "TOKEN=mine\nPROXY=\"password hunter2\"\n" })
	if ran := r.repair(v1alpha1.ActionRestart, "", task.Failed); !strings.HasSuffix(ran.Detail, `TOKEN=[redacted] PROXY="[redacted]"`) {
		t.Errorf("got %+v", ran)
	}
	if log := fmt.Sprint(r.logs.All()); strings.Contains(log, "hunter2") || r.logs.FilterMessageSnippet("ignoring").Len() != 2 {
		t.Errorf("the log is %s", log)
	}

	r.write("etc/env", "")
	if r.repair(v1alpha1.ActionRestart, "", task.Failed); r.read("etc/env") != "" {
		t.Error("it merged a second time")
	}
}

func TestNothingIsWrittenIfNothingDiffersOrTheFileIsDamaged(t *testing.T) {
	t.Setenv(hostEnvPrefix+"PROXY", "same")
	for _, file := range []string{"PROXY='same'", "PROXY='cut"} {
		r := newRig(t)
		r.write("etc/env", file)
		before := must(os.Stat(r.dir + "/etc/env"))
		r.open(withEnvFile)
		if r.mergeHostEnv(); !os.SameFile(before, must(os.Stat(r.dir+"/etc/env"))) {
			t.Errorf("%q was replaced", file)
		}
	}
}

func TestNoOutputIsKeptWhileTheFileHidesItsSecrets(t *testing.T) {
	r := newRig(t)
	r.write("etc/env", "TOKEN=hunter2\nPROXY='cut")
	r.open(withEnvFile)
	if ran := r.repair(v1alpha1.ActionRestart, "", task.Failed); strings.Contains(ran.Detail, "hunter2") {
		t.Errorf("got %+v", ran)
	}
}
