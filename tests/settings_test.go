package tests

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/settings"
)

// runSettings runs gpuward settings, and returns all that it printed.
func (f *fixture) runSettings(input string, args ...string) (output string, ok bool) {
	cmd := exec.CommandContext(f.ctx, binary, append([]string{"settings"}, args...)...)
	cmd.Env, cmd.Stdin = f.Env(), strings.NewReader(input)
	printed, err := cmd.CombinedOutput()
	return strings.Join(strings.Fields(string(printed)), " "), err == nil
}

func (f *fixture) storedSettings(namespace string) *corev1.Secret {
	f.t.Helper()
	secret, err := settings.Load(f.ctx, f.Kube, namespace)
	f.must(err)
	return secret
}

func (f *fixture) controllerLogged() string {
	f.t.Helper()
	data, err := os.ReadFile(f.ControllerLog())
	f.must(err)
	return string(data)
}

func (f *fixture) awaitLogged(text string) {
	f.t.Helper()
	f.await("the controller has logged "+text, func() bool { return strings.Contains(f.controllerLogged(), text) })
}

func TestSettings(t *testing.T) {
	t.Parallel()
	f := alone(t, dev.Servers{})
	t.Run("every start applies the rules", func(t *testing.T) { settingsAtStart(newFixture(t, f.cluster)) })
	t.Run("the command shows, checks and warns", func(t *testing.T) { settingsCommand(newFixture(t, f.cluster)) })
	t.Run("an edit takes effect at once unless it is invalid", func(t *testing.T) { settingsEdited(newFixture(t, f.cluster)) })
	t.Run("capacity from the registry", func(t *testing.T) { capacityFromTheRegistry(newFixture(t, f.cluster)) })
}

func settingsAtStart(f *fixture) {
	_, err := f.StartController(f.ctx, "GPUWARD_LOG_LEVEL=loud")
	equal(f.t, "the start failed, and made no Secret", err != nil && f.storedSettings("gpuward").UID == "", true)
	contains(f.t, "the log", f.controllerLogged(), "the variable GPUWARD_LOG_LEVEL is not valid")

	f.startController("--namespace=made-at-start")
	equal(f.t, "keys", len(f.storedSettings("made-at-start").Data), len(settings.All))
	f.controller.Kill()

	f.setSetting("hook-token", "first-secret")
	f.setSetting("job-image", "example.com/edited")
	f.setSetting("registry-token", "kept-secret")
	f.setSetting("theirs", "stays")
	f.startController("GPUWARD_HOOK_TOKEN=second$HOME$(secret)", "GPUWARD_REGISTRY_TOKEN= [] ", "GPUWARD_PAUSED=FALSE")
	data := f.storedSettings("gpuward").Data
	equal(f.t, "the values", fmt.Sprintf("%s|%s|%s|%s|%s", data["hook-token"], data["job-image"], data["registry-token"], data["theirs"], data["log-level"]),
		"second$HOME$(secret)||kept-secret|stays|info")
	log := f.controllerLogged()
	contains(f.t, "the log", log, `"setting":"hook-token","rule":"declared","variable":"GPUWARD_HOOK_TOKEN"}`,
		`"setting":"job-image","rule":"tracked","variable":"GPUWARD_JOB_IMAGE","old":"example.com/edited","new":""`)
	equal(f.t, "the log shows a secret", strings.Contains(log, "-secret") || strings.Contains(log, "second$"), false)
}

func settingsCommand(f *fixture) {
	for _, c := range []struct {
		input, args, want string
		ok                bool
	}{
		{"", "list", "log-level administrator info paused declared by GPUWARD_PAUSED FALSE job-image tracked", true},
		{"", "list", "hook-token declared by GPUWARD_HOOK_TOKEN (hidden)", true},
		{"", "get registry-token", "rule: administrator (hidden)", true},
		{"", "get log_level", `there is no setting "log_level"`, false},
		{"", "set log-level loud", "must be debug, info, warn or error", false},
		{"", "set default-tracking job-image,default-tracking", "cannot name itself", false},
		{"", "set paused false", "the next start sets paused from the variable GPUWARD_PAUSED again", true},
		{"", "set job-image example.com/proof", "the next start sets job-image back to its default", true},
		{"", "set hook-token on-a-command-line", "give - as the value", false},
		{strings.Repeat("x", 5000), "set hook-token -", "longer than 4096 bytes", false},
		{"piped\n", "set notification-token -", "notification-token is set", true},
		{"", "get notification-token --reveal", "rule: administrator piped", true},
		{"", "get log-level", "rule: administrator info", true},
	} {
		output, ok := f.runSettings(c.input, strings.Fields(c.args)...)
		contains(f.t, c.args, output, c.want)
		equal(f.t, c.args+" succeeded", ok, c.ok)
	}
	output, _ := f.runSettings("", "set", "default-tracking", "")
	equal(f.t, "an empty list", output, "default-tracking is set")
	output, _ = f.runSettings("", "set", "job-image", "example.com/pinned")
	equal(f.t, "an edit that will last", output, "job-image is set")
}

func settingsEdited(f *fixture) {
	const debugLine = "the settings have been read"
	equal(f.t, "a debug line at level info", strings.Contains(f.controllerLogged(), debugLine), false)
	f.setSetting("log-level", "debug")
	f.awaitLogged(`"setting":"log-level","rule":"administrator","variable":"GPUWARD_LOG_LEVEL","old":"info","new":"debug"`)
	f.awaitLogged(debugLine)
	f.setSetting("log-level", "loud")
	f.setSetting("job-image", "not an image")
	f.awaitEvent(settings.Secret, "SettingRefused", "log-level")
	f.awaitEvent(settings.Secret, "SettingRefused", "job-image")
	f.awaitLogged(debugLine + `","revision":"` + f.storedSettings("gpuward").ResourceVersion)
	f.setSetting("log-level", "info")

	f.createPool(`{agent: None, proof: {namespace: ` + f.id + `, job: {template: {spec: {containers: [{name: c}]}}}}}`)
	f.awaitNote(f.register(f.registration("a")).Name(), "TrialStarted", "")
	equal(f.t, "the image of a Job that names none", f.jobsOf(f.id)[0].Spec.Template.Spec.Containers[0].Image, "example.com/pinned")
}

// overtaken lets another writer in just before its own first write.
type overtaken struct {
	client.Client
	other func()
}

func (o *overtaken) yield() {
	if other := o.other; other != nil {
		o.other = nil
		other()
	}
}

func (o *overtaken) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	o.yield()
	return o.Client.Create(ctx, object, options...)
}

func (o *overtaken) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	o.yield()
	return o.Client.Update(ctx, object, options...)
}

func TestTwoReplicasThatStartTogetherChangeAndLogEachSettingOnce(t *testing.T) {
	f := common(t)
	core, logs := observer.New(zap.InfoLevel)
	apply := func(kube client.Client, level string) {
		_, err := settings.All.Apply(f.ctx, kube, f.id, settings.Declarations{settings.LogLevel: level}, zap.New(core))
		f.must(err)
	}
	for i, level := range []string{"warn", "error"} { // a create, then an update
		var version string
		apply(&overtaken{f.Kube, func() {
			apply(f.Kube, level)
			_, err := settings.All.Set(f.ctx, f.Kube, f.id, settings.HookToken, level)
			f.must(err)
			version = f.storedSettings(f.id).ResourceVersion
		}}, level)
		equal(t, "the Secret's version after the slower replica", f.storedSettings(f.id).ResourceVersion, version)
		equal(t, "lines about the level", logs.FilterField(zap.String("setting", settings.LogLevel)).Len(), i+1)
	}
	f.patch(f.storedSettings(f.id), `{stringData: {default-tracking: "job-image,,nope,job-image,default-tracking"}}`)
	apply(f.Kube, "error")
	equal(t, "lines about dropped segments", logs.FilterMessageSnippet("dropped").Len(), 4)
}
