// Package kubelet stands in for the kubelets of many nodes. It writes what they would write to the
// API server, and runs no containers.
package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Fleet is the kubelets of the nodes that were registered through it. It is safe for concurrent use.
type Fleet struct {
	client kubernetes.Interface

	mu    sync.Mutex
	nodes map[string]*Node
	pods  *podRunner // nil unless RunPods is in force
}

// New returns a fleet with no nodes. It leaves pods alone until RunPods.
func New(config *rest.Config) (*Fleet, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "kubelet" // becomes the field manager, which tells our writes from others'
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Fleet{client: client, nodes: map[string]*Node{}}, nil
}

// Registration is a node as it joins.
type Registration struct {
	// Resource defaults to GPUResource.
	Resource           corev1.ResourceName
	Name               string
	Labels             map[string]string
	Taints             []corev1.Taint
	BootID, SystemUUID string
	GPUs               int
	NotReady           bool // join with Ready false
	RealSize           bool // join with 100 labels and 50 images
}

// Register creates the Node, status included. A name can be registered again after Delete.
func (f *Fleet) Register(ctx context.Context, r Registration) (*Node, error) {
	created, err := f.client.CoreV1().Nodes().Create(ctx, r.object(), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) && f.Node(r.Name) == nil { // the reply to an earlier try was lost
		created, err = f.client.CoreV1().Nodes().Get(ctx, r.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("register the node %s: %w", r.Name, err)
	}
	n := &Node{fleet: f, resource: cmp.Or(r.Resource, GPUResource), name: r.Name, uid: created.UID, ready: r.ready(), gpus: r.GPUs}
	if err := n.settleTaints(ctx, created); err != nil {
		return nil, err
	}
	f.mu.Lock()
	f.nodes[r.Name] = n
	f.mu.Unlock()
	f.revisitPods(r.Name)
	return n, nil
}

// Node returns a registered node, or nil.
func (f *Fleet) Node(name string) *Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes[name]
}

func (f *Fleet) forget(n *Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nodes[n.name] == n {
		delete(f.nodes, n.name)
	}
}
