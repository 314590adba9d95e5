//go:build ui

package ui

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// patience only ends a test that has gone wrong.
const patience = 2 * time.Minute

// browser is one tab of a headless Chromium, driven over the DevTools pipe, which opens no port.
type browser struct {
	t        *testing.T
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	calls    int
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func chromiumFlags(profile string) []string {
	flags := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir=" + profile,
		// The web UI would ask its makers for news.
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox") // it does not start as root otherwise
	}
	return flags
}

func findChromium(t *testing.T) string {
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		t.Fatalf("this test needs Chromium on PATH, or its path in CHROMIUM: %v", err)
	}
	return path
}

func startBrowser(t *testing.T, path string) *browser {
	theirIn, commands, err := os.Pipe()
	must(t, err)
	replies, theirOut, err := os.Pipe()
	must(t, err)
	cmd := exec.Command(path, chromiumFlags(t.TempDir())...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}
	must(t, cmd.Start())
	_, _ = theirIn.Close(), theirOut.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _, _ = cmd.Wait(), commands.Close(), replies.Close()
	})
	b := &browser{t: t, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	target := b.call("Target.createTarget", map[string]any{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", map[string]any{"targetId": target, "flatten": true}).SessionID
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": 1680, "height": 1240, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setScrollbarsHidden", map[string]any{"hidden": true})
	return b
}

// result has the fields of all the answers that the test reads.
type result struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value json.RawMessage }
}

func (b *browser) try(method string, params map[string]any) (result, error) {
	b.t.Helper()
	b.calls++
	request := map[string]any{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	data, err := json.Marshal(request)
	must(b.t, err)
	_, err = b.commands.Write(append(data, 0))
	must(b.t, err)
	must(b.t, b.replies.SetReadDeadline(time.Now().Add(patience)))
	for {
		data, err := b.reader.ReadBytes(0)
		must(b.t, err)
		var reply struct {
			ID     int
			Result result
			Error  *struct{ Message string }
		}
		must(b.t, json.Unmarshal(data[:len(data)-1], &reply))
		if reply.ID == b.calls && reply.Error != nil {
			return result{}, fmt.Errorf("%s: %s", method, reply.Error.Message)
		} else if reply.ID == b.calls {
			return reply.Result, nil
		}
	}
}

func (b *browser) call(method string, params map[string]any) result {
	b.t.Helper()
	answer, err := b.try(method, params)
	must(b.t, err)
	return answer
}

// evaluate returns JSON, which is empty if the script threw or the page was changing.
func (b *browser) evaluate(script string) string {
	b.t.Helper()
	answer, _ := b.try("Runtime.evaluate", map[string]any{"expression": script, "returnByValue": true})
	return string(answer.Result.Value)
}

// pageText includes the frames, in which the web UI renders Markdown.
const pageText = `[document, ...[...document.querySelectorAll("iframe")].map(f => f.contentDocument)].map(d => d?.body?.innerText).join("\n")`

func (b *browser) await(what, script string) {
	b.t.Helper()
	if !eventually(func() bool { return b.evaluate(script) == "true" }) {
		b.t.Fatalf("gave up waiting for %s; the page shows %s", what, b.evaluate(pageText))
	}
}

func eventually(condition func() bool) bool {
	for deadline := time.After(patience); !condition(); {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-deadline:
			return false
		}
	}
	return true
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.call("Page.navigate", map[string]any{"url": url})
}

func (b *browser) awaitText(texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.await(text, fmt.Sprintf(`(%s).includes(%q)`, pageText, text))
	}
}

// click waits for a control that can be seen: the page has a hidden twin of many, for narrow screens.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.await(selector+" "+text, fmt.Sprintf(`(() => {
		const found = [...document.querySelectorAll(%q)].find(e => e.checkVisibility({visibilityProperty: true}) && !e.disabled && e.innerText.includes(%q));
		found.focus();
		found.click();
		return true;
	})()`, selector, text))
}

func (b *browser) fill(selector, text string) {
	b.t.Helper()
	b.click(selector, "")
	b.call("Input.insertText", map[string]any{"text": text})
}
