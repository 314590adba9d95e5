package tests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
)

const (
	chartDir = "../k8s/chart"
	// home is the release's namespace.
	home     = "gpuward"
	anyImage = "--set=image.repository=gpuward"
)

// release runs a cluster's controllers and agents as the chart's pods: under its accounts, with its
// arguments and variables, and with the agents behind the gateway.
type release struct {
	dir               string
	controller, agent corev1.PodSpec
	// service stands in for the gateway's Service.
	service net.Listener
	// apiServer, if set, is where the pods reach Kubernetes.
	apiServer string

	mu       sync.Mutex
	replicas []replica
}

type replica struct {
	*dev.Controller
	gateway string
}

func helm(ctx context.Context, lab *dev.Lab, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, lab.Tools["helm"], append(args, "--namespace", home)...)
	cmd.Env, cmd.Stderr = lab.Env(), &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("helm %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// manifests are rendered objects, by kind and name.
type manifests map[string]*unstructured.Unstructured

func template(ctx context.Context, lab *dev.Lab, args ...string) (manifests, error) {
	output, err := helm(ctx, lab, append([]string{"template", "gpuward", chartDir, anyImage}, args...)...)
	objects := manifests{}
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(output), 4096); err == nil; {
		object := &unstructured.Unstructured{}
		if err = decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if object.Object != nil {
			objects[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	return nil, err
}

func (m manifests) decode(key string, into any) error {
	if m[key] == nil {
		return fmt.Errorf("the chart has no %s", key)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(m[key].Object, into, true)
}

// render creates all of the chart but its workloads, whose pods the cluster plays.
func (c *cluster) render(ctx context.Context) error {
	objects, err := template(ctx, c.Lab, "--no-hooks", "--set=pool.create=false", "--set=temporal.address="+c.TemporalAddress,
		`--set-json=rungRights={"bmcSecrets": ["bmcs"], "metal3": true, "karpenter": true, "clusterAPI": true}`)
	if err != nil {
		return err
	}
	var controller appsv1.Deployment
	var agent appsv1.DaemonSet
	err = errors.Join(objects.decode("Deployment/gpuward-controller", &controller), objects.decode("DaemonSet/gpuward-agent", &agent))
	for _, object := range objects {
		if kind := object.GetKind(); err == nil && kind != "Deployment" && kind != "DaemonSet" {
			err = c.Kube.Create(ctx, object, client.FieldValidation("Strict"))
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(c.awaitRights(ctx), c.release.open(controller.Spec.Template.Spec, agent.Spec.Template.Spec))
}

// awaitRights waits until the authorizer has seen each of the chart's bindings.
func (c *cluster) awaitRights(ctx context.Context) error {
	for _, right := range [][3]string{{"controller", "list", "nodes"}, {"controller", "create", "secrets"}, {"agent", "list", "nodes"}} {
		if err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User:               "system:serviceaccount:" + home + ":gpuward-" + right[0],
				ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: home, Verb: right[1], Resource: right[2]},
			}}
			err := c.Kube.Create(ctx, review)
			return review.Status.Allowed, err
		}); err != nil {
			return fmt.Errorf("the chart does not let the %s %s %s: %w", right[0], right[1], right[2], err)
		}
	}
	return nil
}

func (r *release) open(controller, agent corev1.PodSpec) (err error) {
	r.controller, r.agent = controller, agent
	if r.service, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return err
	}
	go func() {
		for conn, err := r.service.Accept(); err == nil; conn, err = r.service.Accept() {
			go r.forward(conn)
		}
	}()
	return nil
}

func ended(c *dev.Controller) bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// forward picks the newest replica that runs.
func (r *release) forward(conn net.Conn) {
	defer conn.Close()
	r.mu.Lock()
	r.replicas = slices.DeleteFunc(r.replicas, func(one replica) bool { return ended(one.Controller) })
	replicas := slices.Clone(r.replicas)
	r.mu.Unlock()
	if len(replicas) == 0 {
		return
	}
	backend, err := net.DialTimeout("tcp", replicas[len(replicas)-1].gateway, patience)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(backend, conn)
		backend.Close()
	}()
	_, _ = io.Copy(conn, backend)
}

// tap puts the pods that start from now on behind proxies. A controller needs the variable too.
func (f *fixture) tap() (kube, temporal *dev.Tap, variable string) {
	kube, err := dev.TapKubernetes(f.Config)
	f.must(err)
	f.t.Cleanup(kube.Close)
	temporal, err = dev.TapTemporal(f.TemporalAddress)
	f.must(err)
	f.t.Cleanup(temporal.Close)
	f.release.apiServer = kube.Address
	return kube, temporal, "TEMPORAL_ADDRESS=" + temporal.Address
}

// Stop ends the cluster.
func (c *cluster) Stop() {
	c.Lab.Stop()
	if c.release.service != nil {
		c.release.service.Close()
	}
}

// StartController starts a pod of the Deployment. The words come after the chart's own, and so win.
func (c *cluster) StartController(ctx context.Context, words ...string) (*dev.Controller, error) {
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "--namespace=") }) {
		return c.Lab.StartController(ctx, words...) // the release has nothing there, so it runs as outside a cluster
	}
	args, env, err := c.play(ctx, &corev1.Pod{Spec: c.release.controller})
	if err != nil {
		return nil, err
	}
	for try := 1; ; try++ {
		ports, err := dev.FreePorts(1)
		if err != nil {
			return nil, err
		}
		gateway := fmt.Sprint("127.0.0.1:", ports[0])
		flags, err := override(args, "controller", map[string]string{"--metrics-addr": "", "--gateway-addr": gateway})
		if err != nil {
			return nil, err
		}
		controller, err := c.Lab.StartController(ctx, slices.Concat(flags, env, words)...)
		if err != nil && try < 3 && strings.Contains(err.Error(), "address already in use") {
			continue
		} else if err != nil {
			return controller, err
		}
		c.release.mu.Lock()
		c.release.replicas = append(c.release.replicas, replica{controller, gateway})
		c.release.mu.Unlock()
		return controller, c.mount(ctx, c.release.agent) // the certificate is there now
	}
}

// AddMachine boots a host whose agent is a pod of the DaemonSet.
func (c *cluster) AddMachine(ctx context.Context, r dev.Registration, hardware dev.Hardware) (*dev.Machine, error) {
	pod, err := c.agentPod(ctx, r.Name)
	if err != nil {
		return nil, err
	}
	args, env, err := c.play(ctx, pod)
	if err != nil {
		return nil, err
	}
	// The simulated host names its own folders. Its commands must never enter this machine's namespaces.
	flags, err := override(args, "agent", map[string]string{
		"--config": "", "--host-root": "", "--state-dir": "", "--metrics-addr": "",
		"--host-pid": "0", "--gateway": c.release.service.Addr().String(),
	})
	if err != nil {
		return nil, err
	}
	hardware.Args = append(flags, hardware.Args...)
	// With an unreadable profile, an agent that went round the gateway would not start.
	hardware.Env = slices.Concat([]string{"TEMPORAL_ADDRESS=", "TEMPORAL_CONFIG_FILE=" + os.TempDir()}, env, hardware.Env)
	return c.Lab.AddMachine(ctx, r, hardware)
}

// agentPod is there for its token. It is marked as a mirror, which a drain leaves alone like a DaemonSet's pod.
func (c *cluster) agentPod(ctx context.Context, node string) (*corev1.Pod, error) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		NodeName: node, ServiceAccountName: c.release.agent.ServiceAccountName, Containers: []corev1.Container{{Name: "agent", Image: "gpuward"}},
	}}
	pod.Namespace, pod.GenerateName, pod.Annotations = home, "gpuward-agent-", map[string]string{corev1.MirrorPodAnnotationKey: "true"}
	err := c.Kube.Create(ctx, pod)
	pod.Spec = *c.release.agent.DeepCopy()
	pod.Spec.NodeName = node
	return pod, err
}

// override returns a command's flags with some values replaced, and without those whose new value is
// empty. Each of them must be there, so that the chart cannot drop or misspell one unnoticed.
func override(args []string, command string, values map[string]string) ([]string, error) {
	if args[0] != command {
		return nil, fmt.Errorf("the chart runs %q, not %q", args[0], command)
	}
	flags := slices.Clone(args[1:])
	for name, value := range values {
		i := slices.IndexFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, name+"=") })
		if i < 0 {
			return nil, fmt.Errorf("the chart gives the %s no %s", command, name)
		}
		if flags[i] = name + "=" + value; value == "" {
			flags = slices.Delete(flags, i, i+1)
		}
	}
	return flags, nil
}

// refusals finds what RBAC denied a controller or an agent. Both log and outlast much of that, so no other check would see it.
func refusals() []string {
	controllers, _ := filepath.Glob(filepath.Join(scratch, "*", "logs", "controller.log"))
	agents, _ := filepath.Glob(filepath.Join(scratch, "*", "hosts", "*", "agent.log"))
	denied := regexp.MustCompile(`system:serviceaccount:\S+ cannot \w+ resource \S+`)
	restartsAPIServer := regexp.MustCompile(`Soak|APIServerRestarts|EtcdIsRestored`)
	var found []string
	for _, path := range slices.Concat(controllers, agents) {
		if restartsAPIServer.MatchString(path) { // one that is starting denies everything
			continue
		}
		log, _ := os.ReadFile(path)
		found = append(found, denied.FindAllString(string(log), -1)...)
	}
	slices.Sort(found)
	return slices.Compact(found)
}
