package host

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The folder is what a release has stored. Never change it: add another for a new format.
func TestAReleasedStateFolderOpensWholeAndRepeatsNoAttempt(t *testing.T) {
	r := newRig(t)
	r.do(os.CopyFS(r.dir+"/state", os.DirFS("testdata/version-1")))
	r.open("")
	var stored, opened any
	r.do(json.Unmarshal(must(os.ReadFile("testdata/version-1/health.json")), &stored))
	r.do(json.Unmarshal(must(json.Marshal(r.loadMemory())), &opened))
	if !reflect.DeepEqual(stored, opened) {
		t.Errorf("it comes back as %v", opened)
	}
	ran := must(r.run(t.Context(), task.HostRun{Target: target, Attempt: "af4770252d-1", Action: v1alpha1.ActionRestart, AttachOnly: true}))
	if ran.State != task.Failed || ran.Detail != "restart exited with status 1" {
		t.Errorf("the attempt that had run gave %+v", ran)
	}
}
