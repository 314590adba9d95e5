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
	f := own(t, dev.Servers{})
	registry := dev.StartRegistry()
	t.Cleanup(registry.Close)
	f.setSetting("registry-url", registry.URL)
	f.setSetting("registry-token", registry.APIToken)
	f.createPool(`{registry: {minDriverVersion: "570.86", timeout: 2s}}`)
	var machines []*dev.Machine
	// An old driver keeps a host from being enrolled until the test is ready.
	join := func(suffix string) *dev.Machine {
		m := f.boot(f.registration(suffix), dev.Hardware{Redeem: registry.Redeem, DriverVersion: "570.9"})
		f.awaitNote(m.Name(), "RegistrationDelayed", "older than the pool's minDriverVersion")
		machines = append(machines, m)
		return m
	}
	proceed := func(m *dev.Machine) { f.must(m.SetDriverVersion("570.124.06")) }

	m := join("flaky-registry")
	equal(t, "tokens for a host with an old driver", len(registry.Tokens()), 0)
	registry.Fail(dev.Mint, dev.ServerError, dev.TooManyRequests, dev.LostReply, dev.Timeout)
	proceed(m)
	f.awaitServing(m.Name())
	equal(t, "commands", m.Operations(), actions{dev.Enroll})

	// The installer redeems its token, and the host goes down before the auth token is on disk.
	m = join("cut-short")
	finish := f.block(m, dev.SaveToken)
	proceed(m)
	f.await("the token is redeemed", func() bool { return slices.Contains(registry.Hosts(), m.Name()) }, m.Name())
	registry.Fail(dev.Revoke, dev.ServerError, dev.LostReply)
	f.must(m.Reboot())
	finish()
	f.awaitServing(m.Name())

	m = join("expired")
	finish = f.block(m, dev.Enroll)
	proceed(m)
	f.awaitOperation(m, dev.Enroll)
	registry.Expire()
	finish()
	f.awaitServing(m.Name())

	m = join("struck")
	finish = f.block(m, dev.SaveToken)
	proceed(m)
	f.await("the token is redeemed", func() bool { return slices.Contains(registry.Hosts(), m.Name()) }, m.Name())
	for _, strike := range []disruption{killController, killAgent, terminateNode} {
		strike(f, m)
	}
	f.awaitNote(m.Name(), "RegistrationDelayed", "an installer is still running")
	finish()
	f.awaitServing(m.Name())
	equal(t, "outcome of enrolling it again", f.request(contract.WorkflowEnrollment, m.Name()).Result, contract.Ready)
	equal(t, "commands", m.Operations(), actions{dev.Enroll})

	var names []string
	for _, m := range machines {
		names = append(names, m.Name())
		equal(t, m.Name()+": attempts", len(notes(f.record(m.Name()), "AttemptStarted")), 0)
	}
	equal(t, "hosts", slices.Sorted(slices.Values(registry.Hosts())), slices.Sorted(slices.Values(names)))
	everything := f.everythingStored(machines)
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
func (f *fixture) everythingStored(machines []*dev.Machine) string {
	var all strings.Builder
	for _, run := range f.runs() {
		all.Write(f.storedHistory(run.Execution.WorkflowId, run.Execution.RunId))
	}
	logs := []string{f.ControllerLog()}
	for _, m := range machines {
		logs = append(logs, m.LogPath())
	}
	for _, path := range logs {
		data, err := os.ReadFile(path)
		f.must(err)
		all.Write(data)
	}
	var events corev1.EventList
	f.must(f.Kube.List(f.ctx, &events))
	fmt.Fprint(&all, events.String(), f.nodes())
	return all.String()
}
