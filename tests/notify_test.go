package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/ops/notify"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
	"github.com/gpuward/gpuward/workflows/contract"
)

// receiver is a webhook that refuses every message while it is down.
type receiver struct {
	mu             sync.Mutex
	up             bool
	refused, taken []string
	// ended has the messages that ask for nothing.
	ended []string
}

var ending = regexp.MustCompile(`(is|are) resolved"|(has|have) ended"`)

func (r *receiver) endings() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.ended)
}

func (r *receiver) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err != nil || request.URL.Path != "/url-secret" || request.Header.Get("Authorization") != "Bearer token-secret":
		response.WriteHeader(http.StatusUnauthorized)
	case r.up && ending.Match(body):
		r.ended = append(r.ended, string(body))
	case r.up:
		r.taken = append(r.taken, string(body))
	default:
		r.refused = append(r.refused, string(body))
		http.Error(response, request.URL.Path, http.StatusServiceUnavailable)
	}
}

func (r *receiver) seen() (refused, taken []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.refused), slices.Clone(r.taken)
}

// night is a cluster on which things go wrong, and the operator who reads the manual.
type night struct {
	*fixture
	receiver *receiver
	// home is the operator's working folder.
	home string
}

func (n night) name(i int) string { return fmt.Sprint(n.id, "-", i) }

// awaitMessage returns the newest message, once exactly so many have been taken.
func (n night) awaitMessage(count int) string {
	n.t.Helper()
	var taken []string
	n.await(fmt.Sprint(count, " messages are taken"), func() bool { _, taken = n.receiver.seen(); return len(taken) >= count })
	equal(n.t, "messages", len(taken), count)
	return taken[count-1]
}

func (n night) awaitLedger(matters int) {
	n.t.Helper()
	n.await(fmt.Sprint("the ledger has ", matters, " matters"), func() bool {
		var ledger corev1.ConfigMap
		n.must(client.IgnoreNotFound(n.Kube.Get(n.ctx, client.ObjectKey{Namespace: "gpuward", Name: notify.Ledger}, &ledger)))
		return len(strings.Fields(ledger.Data["told"])) == matters
	})
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func codeBlocks(page, language string) (blocks []string) {
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// paste runs commands from the manual.
func (n night) paste(commands, node string) string {
	n.t.Helper()
	path := []string{filepath.Dir(binary), filepath.Dir(n.Tools["kubectl"]), filepath.Dir(n.Tools["temporal"]), os.Getenv("PATH")}
	cmd := exec.CommandContext(n.ctx, "sh", "-euc", commands)
	cmd.Stdin = strings.NewReader("y\n")
	cmd.Dir, cmd.Env = n.home, n.Env("PATH="+strings.Join(path, ":"), "POOL="+n.id, "NODE="+node)
	output, err := cmd.CombinedOutput()
	if err != nil {
		n.t.Fatalf("%s%v\n%s", commands, err, output)
	}
	return string(output)
}

func TestANightOfFaults(t *testing.T) {
	t.Parallel()
	n := night{fixture: alone(t, dev.Servers{NoTemporal: true}), receiver: &receiver{}, home: t.TempDir()}
	server := httptest.NewServer(n.receiver)
	t.Cleanup(server.Close)
	n.must(os.WriteFile(filepath.Join(n.home, "url.txt"), []byte(server.URL+"/url-secret\n"), 0o600))
	n.must(os.WriteFile(filepath.Join(n.home, "token.txt"), []byte("token-secret\n"), 0o600))
	hook := n.serveHook(func(call contract.HookCall) error { // a power cycle that helps
		return errors.Join(n.setCondition(call.Node, "Broken", corev1.ConditionFalse), n.Kubelets.Node(call.Node).Post(n.ctx, dev.Status{BootID: "boot-2"}))
	})
	n.fleet(6)
	n.startController()
	n.createPool(`{agent: None, breaker: {min: 5}, budget: {max: 100%, maxNeedsHuman: 100%},
		faults: {conditions: [{type: Dead, for: 0s, action: human, urgency: job-end}, {type: Broken, for: 0s, action: reboot}]},
		repair: {ladder: [{action: hook, approval: true, drain: false, hook: {url: "` + hook.url + `"}}]}}`)
	n.awaitAll(6, "are adopted", serving)
	for _, part := range []struct {
		name string
		play func(night)
	}{
		{"a dead rack sends one message, through outages and a kill", deadRack},
		{"an approval and the breaker are told, and nothing twice", approvalAndBreaker},
		{"each alert has a runbook whose commands work", runbooks},
		{"every change of phase is an Event", phaseEvents},
		{"the metrics tell what happened", metricsOfTheNight},
		{"every query finds what the controller serves", queries},
		{"a node that reboots with an unreadable record is told of", unreadableRecord},
	} {
		if !t.Run(part.name, func(t *testing.T) {
			f := *n.fixture
			f.t = t
			part.play(night{&f, n.receiver, n.home})
			n.controller = f.controller
		}) {
			return
		}
	}
}

func deadRack(n night) {
	n.setSetting("notification-delay", "1h")
	n.paste(codeBlocks(readFile(n.t, "../docs/notifications.md"), "sh")[0], "")
	for i := range 3 {
		n.must(n.setCondition(n.name(i), "Dead", corev1.ConditionTrue))
		n.awaitMetric(fmt.Sprintf(`gpuward_waiting_for_person{pool=%q,reason="NeedsHuman"} %d`, n.id, i+1))
	}
	n.setSetting("notification-delay", "0s")
	n.awaitLogged("the webhook answered with status 503")
	n.controller.Kill()
	n.receiver.mu.Lock()
	n.receiver.up = true
	n.receiver.mu.Unlock()
	n.startController()

	var first, taken struct {
		SpecVersion, ID, Type string
		Data                  struct{ Matters []notify.PendingAction }
	}
	refused, _ := n.receiver.seen()
	n.must(json.Unmarshal([]byte(refused[0]), &first))
	n.must(json.Unmarshal([]byte(n.awaitMessage(1)), &taken))
	equal(n.t, "the retry", taken, first)
	equal(n.t, "the event", fmt.Sprint(taken.SpecVersion, " ", taken.Type, " ", len(taken.Data.Matters)), "1.0 io.gpuward.attention.v1 3")
	contains(n.t, "the first matter", fmt.Sprint(taken.Data.Matters[0]), "NeedsHuman", n.name(0), "Dead")
	n.awaitLedger(3)
	n.restartController()
}

func approvalAndBreaker(n night) {
	n.must(n.StartTemporal(n.ctx))
	n.paste(codeBlocks(readFile(n.t, "../docs/notifications.md"), "sh")[1], "")
	n.awaitLogged(`"new":"slack"`)
	n.patch(n.node(n.name(0)), `{metadata: {labels: {a-change: is-no-news}}}`)
	n.must(n.breakSaying(n.name(3), "<!channel> *now* <https://example.com|here>"))
	var slack struct {
		Text   string
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	n.must(json.Unmarshal([]byte(n.awaitMessage(2)), &slack))
	equal(n.t, "the summary", slack.Text, "gpuward in prod-eu: 1 repair waits for approval")
	contains(n.t, "the line", fmt.Sprint(slack.Blocks[1].Text), "{plain_text "+n.name(3), "gpuward approve "+n.name(3), "&lt;!channel&gt; *now* &lt;https")

	n.must(n.setCondition(n.name(4), "Dead", corev1.ConditionTrue))
	contains(n.t, "the message", n.awaitMessage(3), `"gpuward in prod-eu: 1 breaker has opened"`, "5 nodes faulted")
	n.must(n.setCondition(n.name(4), "Dead", corev1.ConditionFalse))
	n.awaitLedger(5)
	equal(n.t, "the log shows a secret", strings.Contains(n.controllerLogged(), "-secret"), false)
}

func unreadableRecord(n night) {
	name := n.name(5)
	_, before := n.receiver.seen()
	n.patch(n.node(name), `{metadata: {annotations: {gpuward.io/record: "{not JSON"}}}`)
	n.must(n.Kubelets.Node(name).Post(n.ctx, dev.Status{BootID: "boot-unreadable"}))
	contains(n.t, "the message", n.awaitMessage(len(before)+1), "1 node needs a person", "gpuward record reset "+name)
}

// breakSaying reports the condition Broken in these words.
func (n night) breakSaying(name, message string) error {
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Broken","status":"True","reason":"Test","message":%q}]}}`, message)
	return n.Kube.Status().Patch(n.ctx, n.node(name), client.RawPatch("application/strategic-merge-patch+json", patch))
}

func runbooks(n night) {
	nodes := map[string]string{"GpuwardNodeNeedsHuman": n.name(0), "GpuwardApprovalWaiting": n.name(3)}
	var titles, alerts []string
	for _, section := range strings.Split(readFile(n.t, "../docs/runbooks.md"), "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		titles = append(titles, title)
		n.paste(strings.Join(codeBlocks(section, "sh"), ""), nodes[title])
	}
	for _, rule := range alertRules(n.t) {
		alerts = append(alerts, rule.Alert)
	}
	equal(n.t, "the runbooks", titles, alerts)
	n.awaitServing(n.name(0))
	n.awaitServing(n.name(3))
	equal(n.t, "the breaker", n.pool().Status.Breaker.State, v1alpha1.BreakerClosed)
	n.awaitLedger(2)
}

func phaseEvents(n night) {
	n.awaitEvent(n.name(3), "PhaseChanged", "from Repairing to Quarantined: the hook of incident")
	n.awaitEvent(n.name(3), "PhaseChanged", "from Quarantined to Repairing")
	n.awaitEvent(n.name(3), "Released", "")
	contains(n.t, "the Events", n.paste(codeBlocks(readFile(n.t, "../docs/notifications.md"), "sh")[2], n.name(3)), "Quarantined", "ApprovalNeeded")
}
