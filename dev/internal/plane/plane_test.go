package plane

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gpuward/gpuward/dev/internal/proc"
	"github.com/gpuward/gpuward/dev/internal/tools"
)

// One plane serves all the checks, since a start takes seconds. It starts under the worst
// conditions: the user's own settings are broken, and etcd, Temporal and the API server each find
// their first port taken.
func TestPlane(t *testing.T) {
	found, err := tools.Find(t.Context(), nil, tools.Etcd, tools.APIServer, tools.Kubectl, tools.Temporal)
	must(t, err)
	usersFiles := breakUsersSettings(t)
	var progress strings.Builder
	p, err := start(t.Context(), Options{Dir: t.TempDir(), UI: true, Progress: &progress}, takenAtFirst(t))
	must(t, err)
	t.Cleanup(p.Stop)
	t.Log(progress.String())
	for name := range found {
		if name != tools.Kubectl && !strings.Contains(progress.String(), name+" found a port taken") {
			t.Errorf("%s met no taken port", name)
		}
	}

	t.Run("a new search attribute is usable at once", func(t *testing.T) { checkSearchAttribute(t, p) })
	t.Run("the APIs are served", func(t *testing.T) { checkAPIs(t, p) })
	t.Run("a service account logs in, and RBAC binds it", func(t *testing.T) { checkServiceAccount(t, p) })
	t.Run("the command lines and the UI reach it", func(t *testing.T) { checkClients(t, p) })
	t.Run("every listener is on loopback", func(t *testing.T) { checkListeners(t, p) })
	t.Run("servers come back with their state", func(t *testing.T) { checkRestarts(t, p) })

	p.Stop()
	if slices.ContainsFunc(p.servers(), (*server).running) {
		t.Error("a server outlived Stop")
	}
	for _, file := range usersFiles {
		if content, _ := os.ReadFile(file); string(content) != unreadable {
			t.Errorf("%s was changed", file)
		}
	}
}

func TestAServerThatCannotStartIsNamedWithItsLog(t *testing.T) {
	_, err := Start(t.Context(), Options{Dir: t.TempDir(), NoTemporal: true, APIServerArgs: []string{"--no-such-flag"}})
	if err == nil || !strings.Contains(err.Error(), "start kube-apiserver") || !strings.Contains(err.Error(), "unknown flag") {
		t.Fatalf("got %v", err)
	}
}

const unreadable = "{[ no program can parse this"

func breakUsersSettings(t *testing.T) (files []string) {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	home := t.TempDir()
	for _, name := range []string{".kube/config", ".config/temporalio/temporal.toml", ".config/temporalio/temporal.yaml"} {
		file := filepath.Join(home, name)
		must(t, os.MkdirAll(filepath.Dir(file), 0o700))
		must(t, os.WriteFile(file, []byte(unreadable), 0o600))
		files = append(files, file)
	}
	t.Setenv("XDG_CACHE_HOME", cache)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(home, ".config"))
	t.Setenv("KUBECONFIG", files[0])
	t.Setenv("TEMPORAL_PROFILE", "production")
	return files
}

// takenAtFirst tells the servers apart by how many ports they ask for.
func takenAtFirst(t *testing.T) func(int) ([]int, error) {
	var asked sync.Map
	return func(n int) ([]int, error) {
		ports, err := proc.FreePorts(n)
		if _, again := asked.LoadOrStore(n, true); again || err != nil {
			return ports, err
		}
		listener, err := net.Listen("tcp", proc.Loopback(ports[0]))
		if err == nil {
			t.Cleanup(func() { _ = listener.Close() })
		}
		return ports, err
	}
}

func checkSearchAttribute(t *testing.T, p *Plane) {
	c := dial(t, p)
	_, err := c.OperatorService().AddSearchAttributes(t.Context(), &operatorservice.AddSearchAttributesRequest{
		Namespace:        TemporalNamespace,
		SearchAttributes: map[string]enums.IndexedValueType{"Rack": enums.INDEXED_VALUE_TYPE_KEYWORD},
	})
	must(t, err)
	options := client.StartWorkflowOptions{
		TaskQueue:             "nobody",
		TypedSearchAttributes: temporal.NewSearchAttributes(temporal.NewSearchAttributeKeyKeyword("Rack").ValueSet("r1")),
	}
	_, err = c.ExecuteWorkflow(t.Context(), options, "Anything")
	must(t, err)
}

func checkAPIs(t *testing.T, p *Plane) {
	kube := kubernetes.NewForConfigOrDie(p.Config)
	for _, path := range []string{
		"/apis/gpuward.io/v1alpha1/gpupools",
		"/apis/gpuward.io/v1alpha1/nodehealths",
		"/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies",
	} {
		must(t, kube.RESTClient().Get().AbsPath(path).Do(t.Context()).Error())
	}
	_, err := kube.CoreV1().Pods(Namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "without-controller-manager"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	must(t, err)
}

func checkServiceAccount(t *testing.T, p *Plane) {
	accounts := kubernetes.NewForConfigOrDie(p.Config).CoreV1().ServiceAccounts(Namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "agent"}}, metav1.CreateOptions{})
	must(t, err)
	token, err := accounts.CreateToken(t.Context(), "agent", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	config := rest.AnonymousClientConfig(p.Config)
	config.BearerToken = token.Status.Token
	_, err = kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "system:serviceaccount:gpuward:agent") {
		t.Fatalf("got %v", err)
	}
}

func checkClients(t *testing.T, p *Plane) {
	for tool, args := range map[string][]string{tools.Kubectl: {"get", "gpupools"}, tools.Temporal: {"workflow", "list"}} {
		cmd := exec.CommandContext(t.Context(), p.Tools[tool], args...)
		cmd.Env = p.Env()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", tool, err, out)
		}
	}
	response, err := http.Get(p.UIURL + "/api/v1/namespaces/" + TemporalNamespace)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("the UI answers %s", response.Status)
	}
}

func checkListeners(t *testing.T, p *Plane) {
	for _, s := range p.servers() {
		if !s.running() {
			continue
		}
		addresses := listeners(t, s.process.PID())
		if len(addresses) < s.portCount {
			t.Errorf("%s listens only on %v", s.tool, addresses)
		}
		for _, address := range addresses {
			if !strings.HasPrefix(address, "0100007F:") { // 127.0.0.1, as the kernel prints it
				t.Errorf("%s listens on %s", s.tool, address)
			}
		}
	}
}

func listeners(t *testing.T, pid int) (addresses []string) {
	t.Helper()
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	must(t, err)
	owned := map[string]bool{}
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		owned[target] = true
	}
	const localAddress, state, inode, listening = 1, 3, 9, "0A"
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		rows, _ := os.ReadFile(table) // there is no second table without IPv6
		for row := range strings.Lines(string(rows)) {
			if f := strings.Fields(row); f[state] == listening && owned["socket:["+f[inode]+"]"] {
				addresses = append(addresses, f[localAddress])
			}
		}
	}
	return addresses
}

func checkRestarts(t *testing.T, p *Plane) {
	kube := kubernetes.NewForConfigOrDie(p.Config)
	_, err := dial(t, p).ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{ID: "survivor", TaskQueue: "nobody"}, "Anything")
	must(t, err)

	p.StopTemporal()
	p.StopAPIServer()
	for _, s := range []*server{p.temporal, p.apiServer} {
		if s.running() {
			t.Errorf("%s still runs", s.tool)
		}
	}
	must(t, p.StartTemporal(t.Context()))
	must(t, p.StartAPIServer(t.Context()))

	_, err = dial(t, p).DescribeWorkflow(t.Context(), "survivor", "")
	must(t, err)
	_, err = kube.CoreV1().Namespaces().Get(t.Context(), Namespace, metav1.GetOptions{})
	must(t, err)
}

func dial(t *testing.T, p *Plane) client.Client {
	t.Helper()
	c, err := client.DialContext(t.Context(), client.Options{HostPort: p.TemporalAddress})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
