package simhost_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakenvml"
	"github.com/gpuward/gpuward/dev/internal/simhost"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func (r rig) awaitFinding(code string) v1alpha1.Finding {
	r.t.Helper()
	is := func(f v1alpha1.Finding) bool { return f.Code == code }
	findings := r.awaitReport(code, func(s v1alpha1.NodeHealthStatus) bool { return slices.ContainsFunc(s.Findings, is) }).Status.Findings
	return findings[slices.IndexFunc(findings, is)]
}

func (r rig) resetGPUs(id string) {
	r.t.Helper()
	run := r.attempt(id, v1alpha1.ActionResetGPU)
	run.EvenIfHealthy = true
	r.expect(call(r, task.RunOnHost, run), task.Finished, "")
}

func TestALoggedFaultKeepsItsSinceUntilItRecurs(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{NoService: true})
	r.do(r.LogFromUserSpace("NVRM: Xid (PCI:0000:07:00): 79, forged"))
	r.do(r.Xid(1, 119))
	last := r.awaitFinding("xid-119")
	if !last.Logged || last.Device != r.Address(1) {
		t.Fatalf("got %+v", last)
	}
	expect := func(when string, moved bool) {
		t.Helper()
		findings := r.inspect(task.Inspection{}).Findings
		if len(findings) != 1 || findings[0].Since.After(last.Since.Time) != moved {
			t.Fatalf("%s: %+v became %+v", when, last, findings)
		}
		last = findings[0]
	}
	r.do(r.Xid(1, 119))
	r.do(r.Xid(1, 45))
	expect("more lines", false)
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionResetGPU)), task.NotStarted, "no open finding")
	r.resetGPUs("2")
	r.KillAgent()
	r.do(r.StartAgent())
	expect("a repair and a restart", false)
	r.do(r.Xid(1, 119))
	expect("a line after the repair", true)

	r.KillAgent()
	r.do(r.SkipQuietGap())
	r.do(exec.Command(r.Script(), "xid", "119", "1").Run())
	r.do(r.StartAgent())
	expect("a line after a quiet gap, with no agent", true)
	r.do(r.Reboot())
	r.do(r.Xid(0, 13))
	if findings := r.inspect(task.Inspection{}).Findings; len(findings) != 1 || findings[0].Code != "xid-13" {
		t.Fatalf("the next boot has %+v", findings)
	}
}

func TestAStormCostsFewWritesAndHidesNoFault(t *testing.T) {
	t.Parallel()
	args, metric := withMetrics()
	r := newRig(t, simhost.Options{NoService: true, Args: args})
	const batches, lines = 100, 300
	for batch := range batches {
		var storm []string
		for i := range lines {
			storm = append(storm, fmt.Sprintf("NVRM: Xid (PCI:0000:07:00): %d, pid=%d, name=%s", 1000+(batch*lines+i)%500, i, strings.Repeat(`<"`, 60)))
		}
		r.do(r.Log(storm...))
		if batch%10 == 0 {
			eventually(t, "the batch", func() bool { return metric("kernel_fault_lines_total") == (batch+1)*lines })
		}
	}
	r.do(r.Xid(1, 79))
	r.awaitFinding("xid-79")
	if findings := r.inspect(task.Inspection{}).Findings; len(findings) != 64 || findings[0].Code != "xid-79" || metric("reports_total") > 5 {
		t.Fatalf("%d findings in %d writes, led by %+v", len(findings), metric("reports_total"), findings[0])
	}
	evidence := result[task.Evidence](r, call(r, task.CollectEvidence, task.Target{}))
	if size := len(must(json.Marshal(evidence))); size > task.MaxEvidence || len(evidence.Gaps) != 1 || evidence.Findings[0].Code != "xid-79" {
		t.Fatalf("the evidence has %d bytes, and the gaps %q", size, evidence.Gaps)
	}
}

func TestALogThatCannotBeReadIsNoFaultAndItsBacklogKeepsItsAge(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{NoService: true})
	r.KillAgent()
	r.do(r.Xid(0, 48))
	r.do(os.Rename(r.KernelLogPath(), r.KernelLogPath()+".away"))
	r.do(os.WriteFile(filepath.Join(r.Root(), "proc/uptime"), []byte("864000.00 1.00\n"), 0o644))
	r.do(r.StartAgent())
	if s := r.inspect(task.Inspection{}); s.KernelLogUnknown == "" || len(s.Findings) > 0 {
		t.Fatalf("got %+v", s)
	}
	r.do(os.Rename(r.KernelLogPath()+".away", r.KernelLogPath()))
	if f := r.awaitFinding("xid-48"); time.Since(f.Since.Time) < 9*24*time.Hour || r.inspect(task.Inspection{}).KernelLogUnknown != "" {
		t.Fatalf("got %+v", f)
	}
}

func TestAnInspectionWaitsForAProblemToLastAndEachCureWorks(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{NoService: true})
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for _, f := range r.inspect(task.Inspection{}).Findings {
			got = append(got, f.Code)
		}
		if !slices.Equal(got, want) || r.Healthy() && want != nil {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	r.do(r.BreakGPU(0, finding.MIGPending, v1alpha1.ActionResetGPU))
	r.expect(call(r, task.RunOnHost, r.attempt("1", v1alpha1.ActionResetGPU)), task.NotStarted, "no open finding")
	r.do(r.BreakGPU(0, finding.PageRetirementPending, v1alpha1.ActionResetGPU))
	r.do(r.BreakGPU(0, finding.PCIeNarrow, v1alpha1.ActionReboot))
	r.do(r.BreakGPU(1, finding.NVLinkDown, simhost.Nothing))
	expect(finding.PCIeNarrow, finding.NVLinkDown, finding.PageRetirementPending, finding.MIGPending)
	r.expect(call(r, task.RunOnHost, r.attempt("2", v1alpha1.ActionResetGPU)), task.Finished, "")
	expect(finding.PCIeNarrow, finding.NVLinkDown)
	r.do(r.Reboot())
	expect(finding.NVLinkDown)
	r.do(r.SwapGPU(1))
	expect()
	if old, now := fakenvml.GPUs(r.Name(), 2), r.inspect(task.Inspection{}).GPUs; now[0] != old[0] || now[1].UUID == old[1].UUID ||
		now[1].Serial == old[1].Serial || len(r.ResetDevices()) != 2 {
		t.Fatalf("%+v became %+v, and %q were reset", old, now, r.ResetDevices())
	}
}

func TestEvidenceHasALostGPUsLastReadingsWhileNVMLHangs(t *testing.T) {
	t.Parallel()
	r := newRig(t, simhost.Options{NoService: true, ProbeTimeout: time.Second})
	eventually(t, "a probe in time", func() bool { return r.inspect(task.Inspection{}).GPUCount == 2 })
	r.do(r.LoseGPU(1))
	r.do(r.HangNVML())
	r.do(r.Xid(1, 79))
	e := result[task.Evidence](r, call(r, task.CollectEvidence, task.Target{}))
	lost := fakenvml.GPUs(r.Name(), 2)[1]
	if len(e.KernelLines) != 1 || !strings.Contains(string(e.Readings), lost.Serial) || !strings.Contains(string(e.Readings), "vbios") ||
		!slices.Contains(e.GPUs, lost) || e.DriverVersion == "" || e.Kernel == "" || !strings.Contains(fmt.Sprint(e.Gaps), "timed out") {
		t.Fatalf("got %s", must(json.Marshal(e)))
	}
}
