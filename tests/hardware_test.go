package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

func TestADeadPortHoldsItsNodeAndASwitchHoldsItsRack(t *testing.T) {
	f := common(t)
	f.createPool(`{budget: {per: {label: rack, max: 1}}, breaker: {min: 2}}`)
	var rack []*dev.Machine
	for _, name := range []string{"a", "b"} {
		r := f.registration(name)
		r.Labels["rack"] = "r7"
		rack = append(rack, f.boot(r, dev.Hardware{Ports: 2, NoService: true, Sustained: 2 * time.Second}))
	}
	f.awaitAll(2, "serve", serving)
	contains(t, "the doctor's advice", f.diagnosis()["rdma-ports"], "pool "+f.id+" expects 0 of the 2 active RDMA ports")

	const hold = "port-down/0000:14:00"
	a := rack[0]
	a.Sys.SetLink("mlx5_0", false)
	f.awaitHolds(a.Name(), hold)
	f.awaitPhase(a.Name(), v1alpha1.PhaseNeedsHuman)
	a.Sys.SetLink("mlx5_0", true)
	f.awaitServing(a.Name())

	f.changePool(`{faults: {rules: [{name: eager, match: 'finding.code == "port-down"', action: reboot}]}, repair: {ladder: [{action: reboot, approval: false}]}}`)
	for _, m := range rack {
		m.Sys.SetLink("mlx5_0", false)
	}
	f.awaitEvent(f.id, "PortsLost", "2 nodes with rack=r7 lost network ports together")
	for _, m := range rack {
		f.awaitStatus(m.Name(), "waiting for the network")
	}
	matters := notify.PendingActions([]v1alpha1.GPUPool{*f.pool()}, f.nodes())
	equal(t, "what waits for a person", fmt.Sprint(len(matters), matters[0].Reason), "1PortsLost")
	for _, m := range rack {
		m.Sys.SetLink("mlx5_0", true)
		f.awaitRecovery(m)
	}
}

func TestAnAMDPoolEnrollsAndRepairsWithoutNVML(t *testing.T) {
	f := common(t)
	f.createPool(`{resourceName: amd.com/gpu, verification: {gpus: 8, rdmaPorts: 1},
		faults: {rules: [{name: mild, match: 'finding.code == "amdgpu-errors"', action: reset}]},
		repair: {ladder: [{action: reset-gpu, approval: false, drain: false}, {action: reboot, approval: false}]}}`)
	r := f.registration("a")
	r.Resource = "amd.com/gpu"
	broken := filepath.Join(t.TempDir(), "broken")
	m := f.boot(r, dev.Hardware{AMD: true, Ports: 1, Config: map[string]any{"extraChecks": []any{map[string]any{
		"name": "mine", "command": []string{"test", "!", "-e", broken}, "unhealthyExitCodes": []int{1}, "interval": "200ms",
	}}}})
	f.awaitServing(m.Name())
	equal(t, "the model", f.record(m.Name()).Inventory[7].Model, "AMD Instinct MI300X OAM")

	m.Sys.Write(dev.AMDGPU(3)+"ras/umc_err_count", "ue: 2\nce: 0\nde: 0")
	f.awaitRecovery(m, resetGPU)
	f.awaitNote(m.Name(), "Draining", "for the reset-gpu")
	equal(t, "the GPUs that the reset named", len(m.ResetDevices()), 8)

	f.must(m.Log("mlx5_core 0000:14:00.0: poll_health:825:(pid 0): device's health compromised - reached miss count"))
	f.awaitOperation(m, reboot)
	f.awaitRecovery(m, resetGPU, reboot, dev.Start)
	contains(t, "the evidence", f.operate("evidence", m.Name(), "-o", "json"), "health compromised", "mlx5_0/1")

	f.must(os.WriteFile(broken, nil, 0o600))
	f.awaitHolds(m.Name(), "extra-check/mine")
	f.must(os.Remove(broken))
	f.awaitServing(m.Name())
}
