// Package tap stands between a client and Kubernetes or Temporal, on loopback. It counts the calls,
// and can lose the reply to one that has taken effect.
package tap

import (
	"maps"
	"sync"
)

// Tap is a running proxy. Its methods are safe for concurrent use.
type Tap struct {
	// Address is what the client gets in place of the server's.
	Address string
	Close   func()

	mu           sync.Mutex
	calls        map[string]int
	toLose, lost int
}

// Take returns the calls since the last Take, by name. Of Kubernetes' it has only the writes.
func (t *Tap) Take() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	calls := maps.Clone(t.calls)
	clear(t.calls)
	return calls
}

// Lose makes the next writes that succeed look to their client as if they had failed.
func (t *Tap) Lose(replies int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.toLose = replies
}

// Lost counts the replies that have been lost.
func (t *Tap) Lost() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lost
}

func (t *Tap) count(call string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls[call]++
}

func (t *Tap) loses() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.toLose == 0 {
		return false
	}
	t.toLose--
	t.lost++
	return true
}
