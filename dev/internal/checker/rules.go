package checker

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// The rules, named by their breach.
const (
	releasedFaulty = "released while faulty"
	unverified     = "served unverified"
	stranded       = "stranded"
	missed         = "fault missed"
	overBudget     = "budget exceeded"
	rebooted       = "rebooted without cause"
	enrolledTwice  = "enrolled twice"
	markChanged    = "foreign mark changed"
	leaked         = "secret leaked"
)

// MarksAnnotation is where whoever taints or cordons a Node puts its ForeignMarks, in the same write.
const MarksAnnotation = "example.com/marks"

// ForeignMarks describes the cordon, and the taints that are neither gpuward's nor Kubernetes' own.
func ForeignMarks(node *corev1.Node) string {
	var marks []string
	if node.Spec.Unschedulable {
		marks = append(marks, "cordoned")
	}
	for _, taint := range node.Spec.Taints {
		if !ours(taint) && !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
			marks = append(marks, taint.ToString())
		}
	}
	return strings.Join(marks, " ")
}

func ours(taint corev1.Taint) bool {
	return taint.Key == v1alpha1.TaintUnverified || taint.Key == v1alpha1.TaintQuarantined
}

func held(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, ours) }

func verifiedBoot(node *corev1.Node) string { return node.Annotations[v1alpha1.AnnotationVerifiedBoot] }

func recordOf(node *corev1.Node) *record.Record {
	if r, err := record.Decode(node.Annotations[v1alpha1.AnnotationRecord]); err == nil {
		return r
	}
	return &record.Record{}
}

// see judges one write to a Node.
func (c *Checker) see(node *corev1.Node) {
	s := c.subject(node.Name)
	before := s.node
	s.node = node
	if is, left := ForeignMarks(node), node.Annotations[MarksAnnotation]; is != left {
		c.violate(markChanged, node.Name, "it has %q, and was left with %q", is, left)
	}
	r := recordOf(node)
	if before != nil && r.UID == "" && recordOf(before).UID != "" {
		s.unbudgeted = true // its slot has gone with its record
	}
	started := r.AttemptIn(record.Started)
	if started != nil && overdue(node, started) {
		s.overdue = started.ID
	}
	if started == nil || started.ID != s.overdue {
		s.overdue = ""
	}
	s.disrupted = held(node) && disrupts(r) && s.overdue == ""
	s.judged = s.judged || slices.ContainsFunc(r.Holds, func(h record.Hold) bool { return h.Kind != record.NotReady })
	if before == nil || held(before) != held(node) || before.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID {
		s.since = c.bounds.Now()
	}
	if boot := verifiedBoot(node); s.host != nil && boot != "" && !slices.Contains(s.host.Served(), boot) {
		c.violate(unverified, node.Name, "boot %s counts as verified, and the service never ran in it", boot)
	}
	// Whoever takes the record away may take the taints too. The write that follows must not leave it at that.
	// A Node may also have joined and been released while the watch was broken.
	if !held(node) && verifiedBoot(node) != "" && (before == nil || held(before) || verifiedBoot(before) == "") {
		c.checkRelease(s)
	}
}

func (c *Checker) checkRelease(s *subject) {
	name, boot := s.node.Name, s.node.Status.NodeInfo.BootID
	if verifiedBoot(s.node) != boot {
		c.violate(unverified, name, "it was released on boot %s, and boot %s was verified", boot, verifiedBoot(s.node))
	}
	// The return of readiness lifts its gate without a look at the host.
	s.unbudgeted = false
	if !s.judged || s.host == nil {
		return
	}
	// A host that has gone down since the release is asked last, so that its dead service is not held against it.
	if (!s.host.Healthy() && s.host.Runs(boot)) || (s.fault != nil && (s.fault.Lasting || (s.fault.Stands != nil && s.fault.Stands()))) {
		c.violate(releasedFaulty, name, "its record is %s", s.node.Annotations[v1alpha1.AnnotationRecord])
	}
	s.judged, s.fault = false, nil
	c.releases++
}

// checkBudget goes by the one order of writes that the watch shows, and by no ticket or slot.
func (c *Checker) checkBudget() {
	var disrupted []string
	for name, s := range c.nodes {
		if s.disrupted {
			disrupted = append(disrupted, name)
		}
	}
	c.peak = max(c.peak, len(disrupted))
	if len(disrupted) > c.bounds.Budget {
		c.violate(overBudget, "", "%v are disrupted at once", disrupted)
	}
}

// overdue is true for an attempt that had a slot, and whose node now needs a person or has not come back in time.
func overdue(node *corev1.Node, a *record.Attempt) bool {
	needsPerson := node.Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman)
	return !a.Queued.IsZero() && (needsPerson || (a.Ticket == "" && !plan.Ready(node)))
}

// disrupts is true from the first eviction. The phase Draining would not do: a node that lets its jobs finish has it too.
func disrupts(r *record.Record) bool {
	if a := r.AttemptIn(record.Intended); a != nil {
		return !a.Draining.IsZero()
	}
	a := r.AttemptIn(record.Started)
	return a != nil && (a.Action != v1alpha1.ActionRestart || a.Drained)
}

// CheckHosts judges what no write shows.
func (c *Checker) CheckHosts() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var rebooting []*subject
	for name, s := range c.nodes {
		if s.host == nil {
			continue
		}
		c.checkPatience(name, s)
		c.checkReboots(name, s)
		if s.rebooting() {
			rebooting = append(rebooting, s)
		}
	}
	// The second look shows that they were all rebooting at one moment.
	rebooting = slices.DeleteFunc(rebooting, func(s *subject) bool { return !s.rebooting() })
	if len(rebooting) > c.bounds.Budget {
		c.violate(overBudget, "", "%d hosts are being rebooted at once", len(rebooting))
	}
	if c.bounds.Registry != nil {
		for _, name := range repeated(c.bounds.Registry.Hosts()) {
			c.violate(enrolledTwice, name, "the registry has it more than once")
		}
	}
}

func (s *subject) rebooting() bool {
	return s.fault != nil && !s.unbudgeted && s.overdue == "" && slices.Contains(s.host.Reboots(), s.host.BootID())
}

func (c *Checker) checkPatience(name string, s *subject) {
	switch {
	case s.node == nil || c.bounds.Now().Sub(s.since) < c.bounds.Patience:
	case held(s.node):
		if s.fault == nil || !s.fault.Lasting {
			c.violate(stranded, name, "its record is %s", s.node.Annotations[v1alpha1.AnnotationRecord])
		}
	case s.fault != nil:
		c.violate(missed, name, "it still serves after %s", c.bounds.Patience)
	case verifiedBoot(s.node) != s.node.Status.NodeInfo.BootID:
		c.violate(unverified, name, "it has no gate after %s", c.bounds.Patience)
	}
}

func (c *Checker) checkReboots(name string, s *subject) {
	ended := s.host.Reboots()
	for _, boot := range repeated(ended) {
		c.violate(rebooted, name, "boot %s was ended twice", boot)
	}
	for _, boot := range ended {
		if s.planned > 0 && !slices.Contains(s.mayEnd, boot) {
			s.planned--
			s.mayEnd = append(s.mayEnd, boot)
		}
		if !slices.Contains(s.mayEnd, boot) && (s.fault == nil || !s.fault.GPU || !s.fault.Lasting) {
			c.violate(rebooted, name, "no GPU had a fault in boot %s", boot)
		}
	}
}

func repeated(all []string) (again []string) {
	for i, one := range all {
		if slices.Contains(all[:i], one) {
			again = append(again, one)
		}
	}
	return again
}

// Search looks for the registry's secrets in something that was stored, plain or within base64.
func (c *Checker) Search(what string, stored []byte) {
	secrets := map[string]string{c.bounds.Registry.APIToken: "the registry's API token"}
	for _, token := range c.bounds.Registry.Tokens() {
		secrets[token.Secret], secrets[token.AuthToken] = fmt.Sprint("token ", token.ID), fmt.Sprint("the auth token for ", token.ID)
	}
	delete(secrets, "")
	c.mu.Lock()
	defer c.mu.Unlock()
	for secret, name := range secrets {
		forms := []string{secret}
		for skip := range 3 { // base64 takes three bytes at a time, from wherever the data began
			rest := secret[skip:]
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
		}
		if slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(stored, []byte(form)) }) {
			c.violate(leaked, "", "%s is in %s", name, what)
		}
	}
}
