package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/lab"
	"github.com/gpuward/gpuward/internal/node/record"
	"github.com/gpuward/gpuward/internal/ops/sleep"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// narrator tells what it sees on the Nodes, and knows nothing of the stories.
type narrator struct {
	out   io.Writer
	began time.Time

	mu    sync.Mutex
	nodes map[string]sighting
}

// sighting is all that has been seen of a node.
type sighting struct {
	phase  v1alpha1.Phase
	taints []string
	// everTainted has each of gpuward's taints that the node has carried.
	everTainted []string
	record      record.Record
}

func newNarrator(out io.Writer) *narrator {
	return &narrator{out: out, began: time.Now(), nodes: map[string]sighting{}}
}

func (n *narrator) say(format string, args ...any) {
	_, _ = fmt.Fprintf(n.out, format+"\n", args...)
}

func (n *narrator) line(who, format string, args ...any) {
	n.say("%6.1fs  %-10s %s", time.Since(n.began).Seconds(), who, fmt.Sprintf(format, args...))
}

// follow watches the Nodes until stop is called.
func (n *narrator) follow(ctx context.Context, l *lab.Lab) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() {
		for alive := true; alive; alive = sleep.For(ctx, time.Second) {
			events, err := l.Kube.Watch(ctx, &corev1.NodeList{}, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
			if err != nil {
				continue
			}
			for event := range events.ResultChan() {
				if node, ok := event.Object.(*corev1.Node); ok && event.Type != watch.Deleted {
					n.see(node)
				}
			}
		}
	})
	return func() { cancel(); group.Wait() }
}

func (n *narrator) see(node *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	before := n.nodes[node.Name]
	now := sighting{phase: v1alpha1.Phase(node.Labels[v1alpha1.LabelPhase]), everTainted: before.everTainted}
	for _, taint := range node.Spec.Taints {
		if strings.HasPrefix(taint.Key, "gpuward.io/") {
			now.taints = append(now.taints, taint.Key)
		}
	}
	now.everTainted = slices.Compact(slices.Sorted(slices.Values(slices.Concat(now.everTainted, now.taints))))
	if r, _ := record.Of(node); r != nil {
		now.record = *r
	}
	for _, entry := range now.record.History {
		if !slices.Contains(before.record.History, entry) {
			n.line(node.Name, "%s: %s", entry.Reason, entry.Message)
		}
	}
	if !slices.Equal(before.taints, now.taints) {
		n.line(node.Name, "-> phase %s, taints %v", now.phase, now.taints)
	}
	n.nodes[node.Name] = now
}

func (n *narrator) seen(node string) sighting {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.nodes[node]
}

func (s sighting) serving() bool { return s.phase == v1alpha1.PhaseReady && len(s.taints) == 0 }

func (s sighting) was(taint string) bool { return slices.Contains(s.everTainted, taint) }
