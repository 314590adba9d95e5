package tests

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// lesson matches a block of commands, and the part of their output that the page shows after it.
var lesson = regexp.MustCompile("(?s)```sh\n(.*?)```(?:\\s*```text\n(.*?)```)?")

func TestTheDemoPlaysItsStoriesAndTheTutorialWorksOnIt(t *testing.T) {
	t.Parallel()
	demo := exec.CommandContext(t.Context(), binary, "demo")
	demo.Dir, demo.Cancel = t.TempDir(), func() error { return demo.Process.Signal(os.Interrupt) }
	demo.Env = append(os.Environ(), "TMPDIR="+demo.Dir, "KUBECONFIG=/nonexistent", "TEMPORAL_ADDRESS=127.0.0.1:1")
	stdout, err := demo.StdoutPipe()
	demo.Stderr = demo.Stdout
	if err = cmp.Or(err, demo.Start()); err != nil {
		t.Fatal(err)
	}
	var output, paste string
	for lines := bufio.NewScanner(stdout); paste == "" && lines.Scan(); {
		if output += lines.Text() + "\n"; strings.HasPrefix(lines.Text(), "  . ") {
			paste = lines.Text()
		}
	}
	go func() { _, _ = io.Copy(io.Discard, stdout) }()
	contains(t, "the output", output, "$ gpuward approve gpu-2", "killed with SIGKILL", "TrialPassed", "Blamed", "All seven stories ended right")

	lessons := lesson.FindAllStringSubmatch(readFile(t, "../docs/tutorial.md"), -1)
	equal(t, "the first command", lessons[0][1], "make demo\n")
	for _, l := range lessons[1:] {
		follow(t, demo.Env, paste+"\n"+l[1], l[2])
	}
	equal(t, "the end", errors.Join(demo.Cancel(), demo.Wait()), nil)
	left, err := os.ReadDir(demo.Dir)
	equal(t, "files left behind", fmt.Sprint(left, err), "[] <nil>")
}

// follow tries again, as a reader would who was too quick. On the page, "..." stands for anything.
func follow(t *testing.T, env []string, commands, shown string) {
	t.Helper()
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	wanted := regexp.MustCompile(strings.ReplaceAll(strings.ReplaceAll(regexp.QuoteMeta(words(shown)), `\.\.\.`, ".*"), " ", " ?"))
	var output []byte
	err := wait.PollUntilContextTimeout(t.Context(), 300*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		shell := exec.CommandContext(t.Context(), "sh", "-ec", commands)
		shell.Env = env
		var err error
		output, err = shell.CombinedOutput()
		return err == nil && wanted.MatchString(words(string(output))), nil
	})
	if err != nil {
		t.Fatalf("%s\nwant:\n%s\ngot:\n%s", commands, shown, output)
	}
}
