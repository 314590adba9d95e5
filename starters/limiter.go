package starters

import (
	"slices"
	"sync"
	"time"
)

// verifyLimiter bounds how many nodes verify at once, first come, first served. It is kept in memory only:
// a new leader lets the nodes that are left queue again.
type verifyLimiter struct {
	limit int
	// lease ends a turn whatever the node does, so that silent agents cannot keep the queue waiting.
	lease time.Duration
	// granted is called when the turn of a node that had to wait has come.
	granted func(node string)

	mu      sync.Mutex
	running map[string]*time.Timer
	queue   []string
	queued  map[string]bool
}

func newVerifyLimiter(limit int, lease time.Duration, granted func(string)) *verifyLimiter {
	return &verifyLimiter{limit: limit, lease: lease, granted: granted, running: map[string]*time.Timer{}, queued: map[string]bool{}}
}

// take reports whether it is the node's turn, and otherwise queues it.
func (t *verifyLimiter) take(node string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.running[node] != nil:
	case len(t.running) < t.limit:
		t.begin(node)
	case !t.queued[node]:
		t.queue, t.queued[node] = append(t.queue, node), true
	}
	return t.running[node] != nil
}

func (t *verifyLimiter) begin(node string) {
	var lease *time.Timer
	lease = time.AfterFunc(t.lease, func() {
		t.mu.Lock()
		current := t.running[node] == lease // not if the turn ended just as its time ran out
		t.mu.Unlock()
		if current {
			t.end(node)
		}
	})
	t.running[node] = lease
}

// end takes the node out of the queue, or passes its turn on.
func (t *verifyLimiter) end(node string) {
	if next := t.pass(node); next != "" {
		t.granted(next)
	}
}

func (t *verifyLimiter) pass(node string) (next string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.queued[node] {
		delete(t.queued, node)
		t.queue = slices.DeleteFunc(t.queue, func(name string) bool { return name == node })
	}
	lease := t.running[node]
	if lease == nil {
		return ""
	}
	lease.Stop()
	delete(t.running, node)
	if len(t.queue) > 0 {
		next, t.queue = t.queue[0], t.queue[1:]
		delete(t.queued, next)
		t.begin(next)
	}
	return next
}

func (t *verifyLimiter) waiting() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queue)
}
