package host

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/host/health"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestOnlyTheFailedUnitIsRestartedAndARunningFabricManagerNeedsADrain(t *testing.T) {
	r := newRig(t)
	r.program("systemctl", systemctl)
	r.write("usr/bin/fabricd", "#!/bin/sh")
	r.write("active.nvidia-fabricmanager.service", "")
	r.open("service: {profile: systemd, units: [nvidia-fabricmanager, nvidia-dcgm], systemd: {package: fabric}, version: [echo, '1']}")
	if got := fmt.Sprint(r.expectService("Unhealthy service-unhealthy 1").Service.Disruptive); got != "[reinstall rollback update]" {
		t.Errorf("the repairs that need a drain: %s", got)
	}
	run := task.HostRun{Target: target, Attempt: "1", Action: v1alpha1.ActionRestart, BootID: "boot", EvenIfHealthy: true, SpareJobs: true}
	first := must(r.run(t.Context(), run))
	run.Attempt = "2" // now no unit is down, so all would be restarted
	if second := must(r.run(t.Context(), run)); first.State != task.Finished || second.State != task.NotStarted || r.read("log") != "start nvidia-dcgm.service\n" {
		t.Errorf("got %+v, then %+v, and the log %q", first, second, r.read("log"))
	}
}

func TestAnInstallKeepsTheHoldAndMatchesTheLoadedDriver(t *testing.T) {
	r := newRig(t)
	r.withDpkg()
	r.program("systemctl", systemctl)
	r.open("service: {profile: systemd, units: [fabric], systemd: {package: fabric, manager: dpkg, matchDriver: true, packageDir: " + r.dir + "/debs}}")
	r.repair(v1alpha1.ActionReinstall, "1:2.0-1", task.Failed)
	r.write("var/lib/dpkg/status", strings.Replace(r.read("var/lib/dpkg/status"), "Status: install", "Status: hold", 1))
	r.write("sys/module/nvidia/version", "1.0\n")
	r.expectService("Unhealthy service-unhealthy 1:2.0-1")
	r.repair(v1alpha1.ActionReinstall, "", task.Finished)
	r.expectService("Healthy 1:1.0-1")
	if status := r.read("var/lib/dpkg/status"); !strings.Contains(status, "Status: hold ok installed") {
		t.Errorf("the hold is gone: %s", status)
	}
	r.repair(v1alpha1.ActionRollback, "1:2.0-1", task.Unavailable)
}

func TestTheBuiltInResetFollowsTheRulesOfEachGeneration(t *testing.T) {
	const around = "stop nvidia-persistenced.service\n%s\nstart nvidia-persistenced.service\n"
	for model, want := range map[string]string{
		"NVIDIA H100 80GB HBM3": fmt.Sprintf(around, "--gpu-reset --id=GPU-a"),
		"NVIDIA L40S":           fmt.Sprintf(around, "--gpu-reset --id=GPU-a"),
		"NVIDIA A100-SXM4-80GB": fmt.Sprintf(around, "stop nvidia-fabricmanager.service\n--gpu-reset\nstart nvidia-fabricmanager.service"),
	} {
		r := newRig(t)
		r.program("systemctl", systemctl)
		r.program("nvidia-smi", `echo "$*" >>log`)
		r.write("usr/bin/fabricd", "#!/bin/sh")
		r.write("active.nvidia-persistenced.service", "")
		r.write("active.nvidia-fabricmanager.service", "")
		r.open("resetGPU: {builtIn: true}")

		r.update(func(m *health.Memory) { m.GPUs.Seen = []v1alpha1.GPU{{UUID: "GPU-a", Model: model}} })
		r.repair(v1alpha1.ActionResetGPU, "", task.Finished, "GPU-a")
		if got := r.read("log"); got != want {
			t.Errorf("%s: got %q", model, got)
		}

		r.write("proc/7/comm", "Xorg\n")
		r.do(os.MkdirAll(r.dir+"/proc/7/fd", 0o755))
		r.do(os.Symlink("/dev/nvidia0", r.dir+"/proc/7/fd/3"))
		if ran := r.repair(v1alpha1.ActionResetGPU, "", task.Unavailable, "GPU-a"); !strings.Contains(ran.Detail, "Xorg (pid 7)") {
			t.Errorf("got %+v", ran)
		}
	}
}

func TestTheBuiltInResetUsesTheGPUOperatorsDriverContainer(t *testing.T) {
	r := newRig(t)
	r.program("chroot", `echo "$*" >>log; echo Enabled`)
	r.write("run/nvidia/driver/usr/bin/nvidia-smi", "")
	r.open("service: {profile: gpu-operator}")
	r.repair(v1alpha1.ActionResetGPU, "", task.Finished, "GPU-a")
	got := strings.ReplaceAll(r.read("log"), "/run/nvidia/driver nvidia-smi ", "")
	if !strings.HasSuffix(got, "--persistence-mode=0\n--gpu-reset --id=GPU-a\n--persistence-mode=1\n") {
		t.Errorf("got %q", got)
	}
}
