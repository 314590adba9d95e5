//go:build ui

// Package ui uses Temporal's web UI on the demo, in Chromium. Run it with make test-ui.
package ui

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

var screenshot = flag.String("screenshot", "", "the file to save the picture of a repair in")

// demo is what the demo invites its user to try: its web UI, and the line to paste into a shell.
type demo struct{ workflows, paste string }

func startDemo(t *testing.T) demo {
	binary, logPath := filepath.Join(t.TempDir(), "gpuward"), filepath.Join(t.TempDir(), "demo.log")
	run(t, "go", "build", "-o", binary, "../..")
	log, err := os.Create(logPath)
	must(t, err)
	defer log.Close()
	cmd := exec.Command(binary, "demo")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	must(t, cmd.Start())
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	t.Cleanup(func() { _ = cmd.Process.Signal(syscall.SIGTERM); <-ended })

	invitation := regexp.MustCompile(`(?s)web UI: (\S+).*Paste this line.*?\n(.*?)\n`)
	var printed []byte
	eventually(func() bool {
		printed, _ = os.ReadFile(logPath)
		select {
		case <-ended:
			return true
		default:
			return invitation.Match(printed)
		}
	})
	found := invitation.FindStringSubmatch(string(printed))
	if found == nil {
		t.Fatalf("the demo has not come to its end:\n%s", printed)
	}
	return demo{workflows: found[1] + "/namespaces/default/workflows/", paste: found[2]}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func (d demo) typed(t *testing.T, command string) string {
	t.Helper()
	return run(t, "sh", "-ec", d.paste+"\n"+command)
}

func (d demo) awaitNode(t *testing.T, name, path, want string) {
	t.Helper()
	var got string
	if !eventually(func() bool {
		got = d.typed(t, "kubectl get node "+name+" -o jsonpath='"+path+"'")
		return strings.Contains(got, want)
	}) {
		t.Fatalf("%s of %s lacks %q: %s", path, name, want, got)
	}
}

func TestTheWebUIShowsARepairAndSendsClear(t *testing.T) {
	chromium := findChromium(t)
	d := startDemo(t)
	d.typed(t, "fault gpu-2 break nothing")
	b := startBrowser(t, chromium)
	lookAtTheRepair(b, d)

	const phaseAndTaints = `{.metadata.labels.gpuward\.io/phase} [{.spec.taints[*].key}]`
	d.awaitNode(t, "gpu-2", phaseAndTaints, "NeedsHuman [gpuward.io/quarantined]")
	b.open(d.workflows + "node%2Fgpu-2")
	b.click("#user-metadata-tab", "")
	b.awaitText("Node gpu-2 of pool h100", "Why it is held", "gpu-service is not running")
	b.click("button", "More Actions")
	b.click("[role=menuitem]", "Send a Signal")
	b.fill("dialog[open] #signal-name", "clear")
	b.fill("dialog[open] .cm-content", `{"by":"ada","reason":"sent from the browser"}`)
	b.click("dialog[open] [data-testid=confirm-modal-button]", "")

	d.awaitNode(t, "gpu-2", phaseAndTaints, "Ready []")
	d.awaitNode(t, "gpu-2", `{.metadata.annotations.gpuward\.io/record}`, "sent from the browser")
}

func lookAtTheRepair(b *browser, d demo) {
	b.open(d.workflows + "work%2Fgpu-3")
	b.awaitText("Completed", "running the restart", "running the reinstall", "checking whether the reinstall helped")
	b.awaitText(`"result": "Ready"`, `"rung": "reinstall"`)
	b.click("button", "Descending")
	b.awaitText("Ascending")
	if *screenshot != "" {
		must(b.t, os.WriteFile(*screenshot, b.call("Page.captureScreenshot", map[string]any{"format": "png"}).Data, 0o644))
	}
}
