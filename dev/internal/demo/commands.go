package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gpuward/gpuward/dev/internal/tools"
)

// writeCommands writes wrappers, so that no setting of the user's can point a command at their own cluster or Temporal.
func (d *demo) writeCommands() error {
	bin, hosts := filepath.Join(d.dir, "bin"), quote(filepath.Join(d.dir, "hosts"))
	isolated := fmt.Sprintf(`exec env -i HOME=%s TERM="$TERM" USER="$USER" KUBECONFIG=%s TEMPORAL_ADDRESS=%s TEMPORAL_UI_URL=%s `,
		quote(d.dir), quote(d.lab.Kubeconfig), d.lab.TemporalAddress, d.lab.UIURL)
	err := os.Mkdir(bin, 0o700)
	for name, command := range map[string]string{
		"gpuward":  isolated + quote(d.binary),
		"kubectl":  isolated + quote(d.lab.Tools[tools.Kubectl]),
		"temporal": isolated + quote(d.lab.Tools[tools.Temporal]),
		"fault": `case $1 in gpu-[0-7]) ;; *) echo "usage: fault NODE COMMAND, for a node from gpu-0 to gpu-7" >&2; exit 2 ;; esac
node=$1; shift
SIM_NAME="fault $node" exec ` + hosts + `/"$node"/sim`,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+command+` "$@"`+"\n"), 0o700))
	}
	// The variables outlast the wrappers, so a command that is typed after the demo has ended reaches no cluster.
	env := fmt.Sprintf("export PATH=%s:\"$PATH\" KUBECONFIG=%s TEMPORAL_ADDRESS=%s\nhash -r\n",
		quote(bin), quote(d.lab.Kubeconfig), d.lab.TemporalAddress)
	return errors.Join(err, os.WriteFile(filepath.Join(d.dir, "env"), []byte(env), 0o600))
}

// typed runs gpuward as a person would, and shows both the command and its answer.
func (d *demo) typed(ctx context.Context, words string) error {
	cmd := exec.CommandContext(ctx, d.binary, strings.Fields(words)...)
	cmd.Env = d.lab.Env("TEMPORAL_UI_URL=" + d.lab.UIURL)
	output, err := cmd.CombinedOutput()
	d.narrator.say("\n$ gpuward %s\n%s", words, output)
	return err
}

func (d *demo) invite() {
	d.narrator.say(`
The cluster stays up until Ctrl-C. Temporal's web UI: %s

Faults to try, on any node from gpu-0 to gpu-7:
  fault gpu-4 xid 79            a GPU falls off the bus; the reboot waits for gpuward approve gpu-4
  fault gpu-4 break reset-gpu   a GPU needs a reset
  fault gpu-4 remove-gpu        a GPU is gone for good
  fault gpu-4 break restart     the GPU service dies
  fault gpu-4 break nothing     no repair helps
  fault gpu-4 break memory      an uncorrected memory error
  fault gpu-4 break disk        an NVMe drive dies
  fault gpu-4 break port        a network port goes down
  fault gpu-4 reboot            the node reboots by itself
  fault gpu-4 heal              a technician mends it
Then look with gpuward status, gpuward explain gpu-4 and gpuward incidents. docs/tutorial.md walks through it.

Paste this line into another terminal. It points gpuward, kubectl, temporal and fault at the demo:
  . %s`, d.lab.UIURL, quote(filepath.Join(d.dir, "env")))
}

// quote makes a path one shell word.
func quote(path string) string {
	if strings.Trim(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
