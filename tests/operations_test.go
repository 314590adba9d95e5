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
	"github.com/gpuward/gpuward/internal/plan"
	"github.com/gpuward/gpuward/workflows/contract"
)

var shellExample = regexp.MustCompile("(?s)```sh\n(.*?)```")

// terminal returns a way to run lines of shell as a user who has the three programs.
func (w *world) terminal() func(line string) string {
	home := w.t.TempDir()
	bin := filepath.Join(home, ".local", "bin")
	w.must(os.MkdirAll(bin, 0o700))
	for name, path := range map[string]string{"gpuward": binary, "temporal": w.Tools["temporal"], "kubectl": w.Tools["kubectl"]} {
		w.must(os.Symlink(path, filepath.Join(bin, name)))
	}
	return func(line string) string {
		w.t.Helper()
		ctx, cancel := context.WithTimeout(w.ctx, patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, "sh", "-c", "exec "+line)
		cmd.Env = append(w.Env(), "HOME="+home, "PATH="+bin+":"+os.Getenv("PATH"))
		if !strings.Contains(line, "--watch") {
			output, err := cmd.CombinedOutput()
			if err != nil {
				w.t.Fatalf("%s: %v\n%s", line, err, output)
			}
			return string(output)
		}
		stream, err := cmd.StdoutPipe()
		w.must(errors.Join(err, cmd.Start()))
		first, err := bufio.NewReader(stream).ReadString('\n')
		w.must(errors.Join(err, cmd.Process.Signal(os.Interrupt), cmd.Wait()))
		return first
	}
}

// It has a site of its own, since the page pauses all pools and wants a doctor who finds nothing.
func TestEveryCommandOfTheOperationsPageRunsAndReadingAndPausingOutliveTemporal(t *testing.T) {
	w := own(t, dev.Servers{})
	w.id = "h100"
	hook := w.serveHook(func(call contract.HookCall) error {
		return errors.Join(w.setCondition(call.Node, "Broken", corev1.ConditionFalse), w.Kubelets.Node(call.Node).Post(w.ctx, dev.Status{BootID: "boot-2"}))
	})
	w.fleet(6)
	w.createPool(strings.Replace(hookedPool(hook, `timeout: 1m`, ``), "approval: false", "approval: true", 1))
	w.awaitAll(6, "are adopted", serving)
	for _, name := range []string{"h100-1", "h100-4"} {
		w.must(w.setCondition(name, "Broken", corev1.ConditionTrue))
		w.awaitStatus(name, "waits for approve")
	}
	w.operate("report", "h100-5", "--reason", "slow")
	w.awaitStatus("h100-5", "reported")

	page, err := os.ReadFile("../docs/operations.md")
	w.must(err)
	run := w.terminal()
	for _, example := range shellExample.FindAllStringSubmatch(string(page), -1) {
		for line := range strings.Lines(example[1]) {
			if output := run(line); strings.Contains(output, `"applied":false`) {
				t.Errorf("%s: %s", line, output)
			}
		}
	}
	w.awaitAll(6, "serve", serving)
	equal(t, "approved calls of the hook", len(hook.seen()), 2)
	contains(t, "the plugin's help", run("kubectl gpuward maintenance --help"), "kubectl gpuward maintenance [command]")
	contains(t, "the plugin's completions", run("kubectl __complete gpuward explain h100-"), "h100-3\n")
	contains(t, "the version", run("gpuward version -o yaml"), "go: go1.", "record: 1")
	contains(t, "the doctor", strings.Join(strings.Fields(run("gpuward doctor")), " "), "your-permissions ok", "controller ok", "search-attributes ok")

	w.operate("pause", "--all", "--by", "ana", "--reason", "a freeze")
	w.must(w.setCondition("h100-0", "Broken", corev1.ConditionTrue))
	w.awaitWaitsFor("h100-0", plan.AwaitsApproval)
	w.operate("approve", "h100-0")
	w.awaitStatus("h100-0", "all pools are paused (ana: a freeze)")
	w.StopTemporal()
	w.controller.Kill()
	equal(t, "what the node waits for", w.explained("h100-0").WaitsFor, plan.AwaitsFleetResume)
	w.operate("pause", "h100-1")
	w.operate("report", "h100-2", "--reason", "smoke")
	contains(t, "the status", w.operate("status"), "gpuward resume --all", "gpuward resume h100-1", "smoke", "has yet to store")
	w.refused("check TEMPORAL_ADDRESS", "clear", "h100-0", "--request-timeout", "1s")
	stdout, _, _ := w.typed("", "doctor", "--request-timeout", "1s")
	contains(t, "the doctor", strings.Join(strings.Fields(stdout), " "), "kubernetes ok", "temporal failed", "controller unknown")
}
