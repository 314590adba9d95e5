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
	"github.com/gpuward/gpuward/internal/settings"
)

// runSettings runs gpuward settings, and returns all that it printed.
func (w *world) runSettings(input string, args ...string) (output string, ok bool) {
	cmd := exec.CommandContext(w.ctx, binary, append([]string{"settings"}, args...)...)
	cmd.Env, cmd.Stdin = w.Env(), strings.NewReader(input)
	printed, err := cmd.CombinedOutput()
	return strings.Join(strings.Fields(string(printed)), " "), err == nil
}

func (w *world) storedSettings(namespace string) *corev1.Secret {
	w.t.Helper()
	secret, err := settings.Load(w.ctx, w.Kube, namespace)
	w.must(err)
	return secret
}

func (w *world) controllerLogged() string {
	w.t.Helper()
	data, err := os.ReadFile(w.ControllerLog())
	w.must(err)
	return string(data)
}

func (w *world) awaitLogged(text string) {
	w.t.Helper()
	w.await("the controller has logged "+text, func() bool { return strings.Contains(w.controllerLogged(), text) })
}

func TestSettings(t *testing.T) {
	t.Parallel()
	w := alone(t, dev.Servers{})
	t.Run("every start applies the rules", func(t *testing.T) { settingsAtStart(newWorld(t, w.site)) })
	t.Run("the command shows, checks and warns", func(t *testing.T) { settingsCommand(newWorld(t, w.site)) })
	t.Run("an edit takes effect at once unless it is invalid", func(t *testing.T) { settingsEdited(newWorld(t, w.site)) })
	t.Run("capacity from the registry", func(t *testing.T) { capacityFromTheRegistry(newWorld(t, w.site)) })
}

func settingsAtStart(w *world) {
	_, err := w.StartController(w.ctx, "GPUWARD_LOG_LEVEL=loud")
	equal(w.t, "the start failed, and made no Secret", err != nil && w.storedSettings("gpuward").UID == "", true)
	contains(w.t, "the log", w.controllerLogged(), "the variable GPUWARD_LOG_LEVEL is not valid")

	w.startController("--namespace=made-at-start")
	equal(w.t, "keys", len(w.storedSettings("made-at-start").Data), len(settings.All))
	w.controller.Kill()

	w.setSetting("hook-token", "first-secret")
	w.setSetting("job-image", "example.com/edited")
	w.setSetting("registry-token", "kept-secret")
	w.setSetting("theirs", "stays")
	w.startController("GPUWARD_HOOK_TOKEN=second$HOME$(secret)", "GPUWARD_REGISTRY_TOKEN= [] ", "GPUWARD_PAUSED=FALSE")
	data := w.storedSettings("gpuward").Data
	equal(w.t, "the values", fmt.Sprintf("%s|%s|%s|%s|%s", data["hook-token"], data["job-image"], data["registry-token"], data["theirs"], data["log-level"]),
		"second$HOME$(secret)||kept-secret|stays|info")
	log := w.controllerLogged()
	contains(w.t, "the log", log, `"setting":"hook-token","rule":"declared","variable":"GPUWARD_HOOK_TOKEN"}`,
		`"setting":"job-image","rule":"tracked","variable":"GPUWARD_JOB_IMAGE","old":"example.com/edited","new":""`)
	equal(w.t, "the log shows a secret", strings.Contains(log, "-secret") || strings.Contains(log, "second$"), false)
}

func settingsCommand(w *world) {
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
		output, ok := w.runSettings(c.input, strings.Fields(c.args)...)
		contains(w.t, c.args, output, c.want)
		equal(w.t, c.args+" succeeded", ok, c.ok)
	}
	output, _ := w.runSettings("", "set", "default-tracking", "")
	equal(w.t, "an empty list", output, "default-tracking is set")
	output, _ = w.runSettings("", "set", "job-image", "example.com/pinned")
	equal(w.t, "an edit that will last", output, "job-image is set")
}

func settingsEdited(w *world) {
	const debugLine = "the settings have been read"
	equal(w.t, "a debug line at level info", strings.Contains(w.controllerLogged(), debugLine), false)
	w.setSetting("log-level", "debug")
	w.awaitLogged(`"setting":"log-level","rule":"administrator","variable":"GPUWARD_LOG_LEVEL","old":"info","new":"debug"`)
	w.awaitLogged(debugLine)
	w.setSetting("log-level", "loud")
	w.setSetting("job-image", "not an image")
	w.awaitEvent(settings.Secret, "SettingRefused", "log-level")
	w.awaitEvent(settings.Secret, "SettingRefused", "job-image")
	w.awaitLogged(debugLine + `","revision":"` + w.storedSettings("gpuward").ResourceVersion)
	w.setSetting("log-level", "info")

	w.createPool(`{agent: None, proof: {namespace: ` + w.id + `, job: {template: {spec: {containers: [{name: c}]}}}}}`)
	w.awaitNote(w.register(w.registration("a")).Name(), "TrialStarted", "")
	equal(w.t, "the image of a Job that names none", w.jobsOf(w.id)[0].Spec.Template.Spec.Containers[0].Image, "example.com/pinned")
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
	w := common(t)
	core, logs := observer.New(zap.InfoLevel)
	apply := func(kube client.Client, level string) {
		_, err := settings.All.Apply(w.ctx, kube, w.id, settings.Declarations{settings.LogLevel: level}, zap.New(core))
		w.must(err)
	}
	for i, level := range []string{"warn", "error"} { // a create, then an update
		var version string
		apply(&overtaken{w.Kube, func() {
			apply(w.Kube, level)
			_, err := settings.All.Set(w.ctx, w.Kube, w.id, settings.HookToken, level)
			w.must(err)
			version = w.storedSettings(w.id).ResourceVersion
		}}, level)
		equal(t, "the Secret's version after the slower replica", w.storedSettings(w.id).ResourceVersion, version)
		equal(t, "lines about the level", logs.FilterField(zap.String("setting", settings.LogLevel)).Len(), i+1)
	}
	w.patch(w.storedSettings(w.id), `{stringData: {default-tracking: "job-image,,nope,job-image,default-tracking"}}`)
	apply(w.Kube, "error")
	equal(t, "lines about dropped segments", logs.FilterMessageSnippet("dropped").Len(), 4)
}
