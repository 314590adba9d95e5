package notify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/workflows/contract"
)

const (
	// maxListed keeps a CloudEvent within the 64 KiB that every intermediary must forward, for names of common length.
	maxListed = 50
	// maxSlackLines and maxSlackLine keep a message within Slack's limits on blocks and on their text.
	maxSlackLines = 20
	maxSlackLine  = 580
	// maxSlackHeader is Slack's own limit.
	maxSlackHeader = 150
	// maxRetryAfter keeps a receiver's mistake from silencing gpuward.
	maxRetryAfter = time.Hour
)

// message is one delivery.
type message struct {
	id      string
	cluster string
	matters []PendingAction
	// kind is empty for a message that asks for attention.
	kind string
}

func (m message) counts() map[string]int {
	counts := map[string]int{}
	for _, action := range m.matters {
		counts[action.Reason]++
	}
	return counts
}

// summary has no words from outside.
func (m message) summary() string {
	phrases := map[string][2]string{
		BreakerOpened:       {"breaker has opened", "breakers have opened"},
		ReadinessLost:       {"pool has lost many nodes at once", "pools have lost many nodes at once"},
		PortsLost:           {"pool has lost many network ports at once", "pools have lost many network ports at once"},
		NoNodeBlamed:        {"failed certification is unexplained", "failed certifications are unexplained"},
		BurnInStopped:       {"burn-in has stopped", "burn-ins have stopped"},
		RolloutPaused:       {"rollout has paused itself", "rollouts have paused themselves"},
		NeedsHuman:          {"node needs a person", "nodes need a person"},
		ApprovalNeeded:      {"repair waits for approval", "repairs wait for approval"},
		DrainBlocked:        {"drain is blocked", "drains are blocked"},
		CertificationFailed: {"node has failed a certification", "nodes have failed a certification"},
	}
	sender := strings.TrimSuffix("gpuward in "+m.cluster, " in ") + ": "
	if phrase, other := map[string][2]string{
		kindResolved: {"matter is resolved", "matters are resolved"}, kindIncident: {"incident has ended", "incidents have ended"},
	}[m.kind]; other {
		return fmt.Sprint(sender, len(m.matters), " ", phrase[min(len(m.matters), 2)-1])
	}
	var parts []string
	counts := m.counts()
	for _, reason := range reasons {
		if n := counts[reason]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", phrases[reason][min(n, 2)-1]))
		}
	}
	return sender + strings.Join(parts, ", ")
}

func (m message) cloudEvent(namespace string) map[string]any {
	listed := m.matters[:min(len(m.matters), maxListed)]
	return map[string]any{
		"specversion": "1.0", "id": m.id, "source": path.Join("/gpuward", m.cluster, namespace),
		"type": "io.gpuward." + cmp.Or(m.kind, "attention") + ".v1",
		"time": time.Now().UTC().Format(time.RFC3339), "datacontenttype": "application/json",
		"data": map[string]any{"summary": m.summary(), "counts": m.counts(), "matters": listed, "omitted": len(m.matters) - len(listed)},
	}
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// slack puts all that came from outside into plain_text, in which nothing is markup, a link or a mention.
func (m message) slack() map[string]any {
	block := func(kind, words string) map[string]any {
		words = slackEscaper.Replace(text.Line(words, maxSlackLine))
		return map[string]any{"type": kind, "text": map[string]any{"type": "plain_text", "text": words, "emoji": false}}
	}
	blocks := []map[string]any{block("header", text.Line(m.summary(), maxSlackHeader))}
	for i, action := range m.matters {
		if i == maxSlackLines {
			blocks = append(blocks, block("section", fmt.Sprintf("and %d more", len(m.matters)-i)))
			break
		}
		subject := "pool " + action.Pool
		if action.Node != "" {
			subject = action.Node + " of " + subject
		}
		words := subject + ": " + action.Message
		if command := ". Run: " + action.Command; action.Command != "" && !strings.Contains(words, action.Command) {
			words = text.Line(words, max(maxSlackLine-len(command), 100)) + command
		}
		section := block("section", words)
		if action.URL != "" {
			label := map[string]any{"type": "plain_text", "text": "Open in Temporal"}
			section["accessory"] = map[string]any{"type": "button", "url": action.URL, "text": label}
		}
		blocks = append(blocks, section)
	}
	return map[string]any{"text": m.summary(), "blocks": blocks}
}

// webhooks follows no redirect, which would turn the POST into a GET or carry the token elsewhere.
var webhooks = &http.Client{
	Timeout:       15 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// post returns errors that quote neither the address, which is a secret, nor the answer, which may echo it.
func (m message) post(ctx context.Context, to settings.Values, namespace string) error {
	m.cluster, m.matters = cmp.Or(m.cluster, to.ClusterName), slices.Clone(m.matters)
	for i := range m.matters {
		a := &m.matters[i]
		if a.Node != "" {
			a.workflow = contract.NodeWorkflowID(a.Node)
		}
		if to.TemporalUI != "" && a.workflow != "" {
			a.URL = conn.Link(to.TemporalUI, a.workflow)
		}
	}
	payload, contentType := m.cloudEvent(namespace), "application/cloudevents+json; charset=utf-8"
	if to.NotificationFormat == settings.FormatSlack {
		payload, contentType = m.slack(), "application/json; charset=utf-8"
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.NotificationURL, bytes.NewReader(body))
	if err != nil {
		return errors.New("the setting " + settings.NotificationURL + " is no valid URL")
	}
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("WebHook-Request-Origin", cmp.Or(m.cluster, "gpuward"))
	if to.NotificationToken != "" {
		request.Header.Set("Authorization", "Bearer "+to.NotificationToken)
	}
	response, err := webhooks.Do(request)
	if err != nil {
		return errors.New("the webhook gave no answer: " + whyNot(err))
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return &refusal{status: response.StatusCode, retryAfter: retryAfter(response.Header.Get("Retry-After"))}
	}
	return nil
}

// refusal is an answer other than 2xx.
type refusal struct {
	status     int
	retryAfter time.Duration
}

func (r *refusal) Error() string { return fmt.Sprint("the webhook answered with status ", r.status) }

// retryAfter reads a number of seconds, or a date.
func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return min(time.Until(date), maxRetryAfter)
	}
	seconds, _ := strconv.ParseUint(header, 10, 32) // 0 if it is no number
	return min(time.Duration(seconds)*time.Second, maxRetryAfter)
}

func whyNot(err error) string {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return "its host name does not resolve"
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return "it timed out"
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return "the TLS handshake or the connection failed"
}
