package tests

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/workflows/contract"
)

var shellExample = regexp.MustCompile("(?s)```sh\n(.*?)```")

// terminal returns a way to run lines of shell as a user who has the three programs.
func (f *fixture) terminal() func(line string) string {
	home := f.t.TempDir()
	bin := filepath.Join(home, ".local", "bin")
	f.must(os.MkdirAll(bin, 0o700))
	for name, path := range map[string]string{"gpuward": binary, "temporal": f.Tools["temporal"], "kubectl": f.Tools["kubectl"]} {
		f.must(os.Symlink(path, filepath.Join(bin, name)))
	}
	return func(line string) string {
		f.t.Helper()
		ctx, cancel := context.WithTimeout(f.ctx, patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+line)
		cmd.Env = append(f.Env(), "HOME="+home, "PATH="+bin+":"+os.Getenv("PATH"))
		if !strings.Contains(line, "--watch") {
			output, err := cmd.CombinedOutput()
			if err != nil {
				f.t.Fatalf("%s: %v\n%s", line, err, output)
			}
			return string(output)
		}
		stream, err := cmd.StdoutPipe()
		f.must(errors.Join(err, cmd.Start()))
		first, err := bufio.NewReader(stream).ReadString('\n')
		f.must(errors.Join(err, cmd.Process.Signal(os.Interrupt), cmd.Wait()))
		return first
	}
}

// It has a cluster of its own, since the page pauses all pools and wants a doctor who finds nothing.
func TestEveryCommandOfTheOperationsPageRunsAndReadingAndPausingOutliveTemporal(t *testing.T) {
	f := own(t, dev.Servers{})
	f.id = "h100"
	hook := f.serveHook(func(call contract.HookCall) error {
		return errors.Join(f.setCondition(call.Node, "Broken", corev1.ConditionFalse), f.Kubelets.Node(call.Node).Post(f.ctx, dev.Status{BootID: "boot-2"}))
	})
	f.fleet(6)
	f.createPool(strings.Replace(hookedPool(hook, `timeout: 1m`, noBrakes), "approval: false", "approval: true", 1))
	f.awaitAll(6, "are adopted", serving)
	for _, name := range []string{"h100-1", "h100-4"} {
		f.must(f.setCondition(name, "Broken", corev1.ConditionTrue))
		f.awaitStatus(name, "waits for approve")
	}
	f.operate("report", "h100-5", "--reason", "slow")
	f.awaitStatus("h100-5", "reported")

	page, err := os.ReadFile("../docs/operations.md")
	f.must(err)
	run := f.terminal()
	for _, example := range shellExample.FindAllStringSubmatch(string(page), -1) {
		for line := range strings.Lines(example[1]) {
			if output := run(line); strings.Contains(output, `"applied":false`) {
				t.Errorf("%s: %s", line, output)
			}
		}
	}
	f.awaitAll(6, "serve", serving)
	equal(t, "approved calls of the hook", len(hook.seen()), 2)
	contains(t, "the plugin's help", run("kubectl gpuward maintenance --help"), "kubectl gpuward maintenance [command]")
	contains(t, "the plugin's completions", run("kubectl __complete gpuward explain h100-"), "h100-3\n")
	contains(t, "the version", run("gpuward version -o yaml"), "go: go1.", "record: 1")
	contains(t, "the doctor", strings.Join(strings.Fields(run("gpuward doctor")), " "), "your-permissions ok", "controller ok", "search-attributes ok")

	f.operate("pause", "--all", "--by", "ana", "--reason", "a freeze")
	f.must(f.setCondition("h100-0", "Broken", corev1.ConditionTrue))
	f.awaitWaitsFor("h100-0", task.Approval)
	f.operate("approve", "h100-0")
	f.awaitStatus("h100-0", "all pools are paused (ana: a freeze)")
	f.StopTemporal()
	f.controller.Kill()
	equal(t, "what the node waits for", f.explained("h100-0").WaitsFor, task.FleetResume)
	f.operate("pause", "h100-1")
	f.operate("report", "h100-2", "--reason", "smoke")
	contains(t, "the status", f.operate("status"), "gpuward resume --all", "gpuward resume h100-1", "smoke", "has yet to store")
	f.refused("check TEMPORAL_ADDRESS", "clear", "h100-0", "--request-timeout", "1s")
	stdout, _, _ := f.typed("", "doctor", "--request-timeout", "1s")
	contains(t, "the doctor", strings.Join(strings.Fields(stdout), " "), "kubernetes ok", "temporal failed", "controller unknown")
}
