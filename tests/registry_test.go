package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/workflows/contract"
)

func TestEveryHostIsRegisteredExactlyOnceAndNoSecretLeaks(t *testing.T) {
	w := own(t, dev.Servers{})
	registry := dev.StartRegistry()
	t.Cleanup(registry.Close)
	w.setSetting("registry-url", registry.URL)
	w.setSetting("registry-token", registry.APIToken)
	w.createPool(`{registry: {minDriverVersion: "570.86", timeout: 2s}}`)
	var machines []*dev.Machine
	// An old driver keeps a host from being enrolled until the test is ready.
	join := func(suffix string) *dev.Machine {
		m := w.boot(w.registration(suffix), dev.Hardware{Redeem: registry.Redeem, DriverVersion: "570.9"})
		w.awaitNote(m.Name(), "RegistrationDelayed", "older than the pool's minDriverVersion")
		machines = append(machines, m)
		return m
	}
	proceed := func(m *dev.Machine) { w.must(m.SetDriverVersion("570.124.06")) }

	m := join("flaky-registry")
	equal(t, "tokens for a host with an old driver", len(registry.Tokens()), 0)
	registry.Fail(dev.Mint, dev.ServerError, dev.TooManyRequests, dev.LostReply, dev.Timeout)
	proceed(m)
	w.awaitServing(m.Name())
	equal(t, "commands", m.Operations(), actions{dev.Enroll})

	// The installer redeems its token, and the host goes down before the auth token is on disk.
	m = join("cut-short")
	finish := w.block(m, dev.SaveToken)
	proceed(m)
	w.await("the token is redeemed", func() bool { return slices.Contains(registry.Hosts(), m.Name()) }, m.Name())
	registry.Fail(dev.Revoke, dev.ServerError, dev.LostReply)
	w.must(m.Reboot())
	finish()
	w.awaitServing(m.Name())

	m = join("expired")
	finish = w.block(m, dev.Enroll)
	proceed(m)
	w.awaitOperation(m, dev.Enroll)
	registry.Expire()
	finish()
	w.awaitServing(m.Name())

	m = join("struck")
	finish = w.block(m, dev.SaveToken)
	proceed(m)
	w.await("the token is redeemed", func() bool { return slices.Contains(registry.Hosts(), m.Name()) }, m.Name())
	for _, strike := range []blow{killController, killAgent, terminateNode} {
		strike(w, m)
	}
	w.awaitNote(m.Name(), "RegistrationDelayed", "an installer is still running")
	finish()
	w.awaitServing(m.Name())
	equal(t, "outcome of enrolling it again", w.request(contract.WorkflowEnrollment, m.Name()).Result, contract.Ready)
	equal(t, "commands", m.Operations(), actions{dev.Enroll})

	var names []string
	for _, m := range machines {
		names = append(names, m.Name())
		equal(t, m.Name()+": attempts", len(notes(w.record(m.Name()), "AttemptStarted")), 0)
	}
	equal(t, "hosts", slices.Sorted(slices.Values(registry.Hosts())), slices.Sorted(slices.Values(names)))
	everything := w.everythingStored(machines)
	contains(t, "what was searched", everything, "MintToken", "Registered", registry.Tokens()[1].ID)
	for _, token := range registry.Tokens() {
		for _, secret := range []string{registry.APIToken, token.Secret, token.AuthToken} {
			if secret != "" && strings.Contains(everything, secret) {
				t.Errorf("a secret of token %s has leaked", token.ID)
			}
		}
	}
}

// everythingStored is all histories, logs, Events and Nodes.
func (w *world) everythingStored(machines []*dev.Machine) string {
	var all strings.Builder
	for _, run := range w.runs() {
		all.Write(w.storedHistory(run.Execution.WorkflowId, run.Execution.RunId))
	}
	logs := []string{w.ControllerLog()}
	for _, m := range machines {
		logs = append(logs, m.LogPath())
	}
	for _, path := range logs {
		data, err := os.ReadFile(path)
		w.must(err)
		all.Write(data)
	}
	var events corev1.EventList
	w.must(w.Kube.List(w.ctx, &events))
	fmt.Fprint(&all, events.String(), w.nodes())
	return all.String()
}
