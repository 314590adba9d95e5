//go:build node

// Package node tests gpuward as it is shipped: its chart and its image, on a guest with a real kubelet,
// containerd, systemd and apt. Run it with make test-node.
package node

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev/internal/guest"
	"github.com/gpuward/gpuward/dev/internal/plane"
	"github.com/gpuward/gpuward/internal/node/plan"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

const (
	chart = root + "/k8s/chart"
	unit  = "nvidia-fabricmanager"
	pkg   = "nvidia-fabricmanager-570"
	good  = "570.86.15-1"
	xid79 = "NVRM: Xid (PCI:0000:07:00): 79, pid=0, GPU has fallen off the bus."
)

var keepGoing = flag.Bool("keep-going", false, "play the later stories after one has failed")

// Each story goes on from where the last one ended, since a boot takes a minute under emulation.
func TestTheChartOnARealNode(t *testing.T) {
	c := newCluster(t)
	for _, story := range []struct {
		name string
		play func(*cluster)
	}{
		{"helm install adopts the node", (*cluster).install},
		{"a new Node is born gated and enrolled", (*cluster).join},
		{"a stopped unit is restarted", (*cluster).restart},
		{"a reinstall outlives the agent's pod", (*cluster).reinstall},
		{"a broken version is rolled back", (*cluster).rollBack},
		{"a reinstall that apt cannot do says so", (*cluster).reinstallInVain},
		{"a file system that shuts down needs a person", (*cluster).shutDownFileSystem},
		{"a port that goes down holds the node until it is back", (*cluster).losePort},
		{"an Xid 79 leads to a drain and a reboot", (*cluster).rebootForXid},
		{"after a power cut no job starts unverified", (*cluster).cutPower},
		{"a power cycle switches the guest off and on", (*cluster).cyclePower},
		{"helm upgrade runs its hook", (*cluster).upgrade},
		{"helm uninstall works on a quarantined node", (*cluster).uninstall},
	} {
		passed := t.Run(story.name, func(t *testing.T) {
			chapter := *c
			chapter.t = t
			story.play(&chapter)
		})
		if !passed && !*keepGoing {
			return
		}
	}
}

func (c *cluster) install() {
	c.kubectl("apply", "--filename", "testdata/cluster.yaml")
	c.kubectl("label", "namespace", plane.Namespace, "pod-security.kubernetes.io/enforce=privileged")
	c.onNode("sed -i 's/^enableServer: false/" + kubeletServer + "/' /etc/kubernetes/kubelet.yaml; systemctl enable --now kubelet kube-proxy")
	c.await("the node offers its GPUs", func() bool { return plan.Ready(c.node()) && gpus(c.node().Status.Allocatable) == 8 })

	c.helm("install", "gpuward", chart, "--values", "testdata/values.yaml", "--wait", fmt.Sprint("--set=temporal.address=", guest.HostIP, ":", temporalPort))
	var gateway corev1.Service
	c.must(c.Kube.Get(c.ctx, client.ObjectKey{Namespace: plane.Namespace, Name: "gpuward-gateway"}, &gateway))
	c.onNode("echo " + gateway.Spec.ClusterIP + " gpuward-gateway.gpuward.svc.cluster.local >/etc/cluster-hosts/gateway")
	c.awaitServing()
	c.await("the installed version is known to be good", func() bool { return c.record().LastGood == good })
	expect(c, "the first entry of the history", c.record().History[0].Reason, "Adopted")
	expect(c, "GPUs that the agent read through NVML", len(c.record().Inventory), 8)
	c.gpuward("doctor")
	c.expectText("the image's answer to demo", c.onNode("ctr --namespace k8s.io run --rm "+image+" demo gpuward demo 2>&1 || true"), "unknown command")
}

func (c *cluster) join() {
	c.await("the admission policies are in force", func() bool {
		node := &corev1.Node{}
		node.Name, node.Labels = "dry-run", map[string]string{"node.example.com/gpu": "h100"}
		c.must(c.Kube.Create(c.ctx, node, client.DryRunAll))
		return gated(node)
	})
	old, since := c.node(), c.revision()
	c.onNode("systemctl stop kubelet")
	c.must(c.Kube.Delete(c.ctx, old))
	c.submitJob("first")
	c.onNode("systemctl start kubelet")
	// Like NVIDIA's, the plugin must register again with a kubelet that has restarted.
	c.kubectl("delete", "pods", "--namespace=kube-system", "--selector=app=device-plugin", "--wait=false")

	born := firstWrite(c, &corev1.NodeList{}, since, "the new Node is created", func(n *corev1.Node) bool { return n.UID != old.UID })
	expect(c, "the new Node has the gate from its first write", gated(born), true)
	c.expectPlacedOnlyOnceVerified("first", since, func(n *corev1.Node) bool { return n.UID == born.UID })
	c.expectText("the workflows", c.run(c.Tools["temporal"], "workflow", "list"), "Enrollment")
}

// expectPlacedOnlyOnceVerified waits until a pending job runs. Current tells the Node as it is after the story's event.
func (c *cluster) expectPlacedOnlyOnceVerified(job, since string, current func(*corev1.Node) bool) {
	c.t.Helper()
	released := firstWrite(c, &corev1.NodeList{}, since, "the node is released", func(n *corev1.Node) bool {
		return current(n) && verified(n) && !gated(n) && !quarantined(n)
	})
	placed := firstWrite(c, &corev1.PodList{}, since, job+" is placed", func(p *corev1.Pod) bool { return p.Name == job && p.Spec.NodeName != "" })
	expect(c, "the node was released before "+job+" was placed", c.before(released, placed), true)
	c.awaitRunning(job)
	c.awaitServing()
}

// breakService returns when it did so, once gpuward has noticed.
func (c *cluster) breakService(script string) time.Time {
	c.t.Helper()
	began := time.Now()
	c.onNode(script)
	c.awaitQuarantine()
	return began
}

func (c *cluster) expectServiceWell() {
	c.t.Helper()
	c.awaitServing()
	expect(c, "the unit", c.onNode("systemctl is-active "+unit), "active")
	expect(c, "the version", c.onNode("dpkg-query --show --showformat '${Version}' "+pkg), good)
}

func (c *cluster) restart() {
	began := c.breakService("systemctl stop " + unit)
	c.expectServiceWell()
	expect(c, "the rungs", c.rungs(began), "restart")
}

func (c *cluster) reinstall() {
	began := c.breakService("touch /run/hold-postinst; rm /usr/bin/nv-fabricmanager; systemctl stop " + unit)
	c.await("the package's postinst runs", func() bool { return c.onNode("cat /var/log/postinst.log 2>/dev/null || true") != "" })
	old := c.ownPod("agent")
	c.must(c.Kube.Delete(c.ctx, old))
	c.await("the agent has been replaced", func() bool { return c.ownPod("agent").UID != old.UID })
	expect(c, "postinst scripts that still run", c.onNode("pgrep --count --full '[.]postinst configure'"), "1")
	c.onNode("rm /run/hold-postinst")

	c.expectServiceWell()
	expect(c, "the rungs", c.rungs(began), "reinstall")
	expect(c, "the runs of postinst", c.onNode("cat /var/log/postinst.log"), "cgroup=0::/ oom_score_adj=0")
}

func (c *cluster) rollBack() {
	began := c.breakService("systemctl stop " + unit + "; apt-get install --yes " + pkg + "=570.86.15-3")
	c.expectServiceWell()
	expect(c, "the rungs", c.rungs(began), "restart reinstall rollback")
}

func (c *cluster) reinstallInVain() {
	began := c.breakService("mv /opt/repo/Packages /usr/bin/nv-fabricmanager /root; touch /opt/repo/Packages; apt-get update; systemctl stop " + unit)
	c.await("the node needs a person", func() bool { return c.node().Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman) })
	c.expectText("the failures", strings.Join(c.history(began, "CommandFailed"), "\n"), "apt cannot download "+pkg+"="+good)

	// The package lists stay empty, so the next round must update them.
	c.onNode("mv /root/Packages /opt/repo/")
	began = time.Now()
	c.gpuward("repair", guest.Name)
	c.expectServiceWell()
	expect(c, "the rungs", c.rungs(began), "reinstall")
}

func (c *cluster) logXid() {
	c.t.Helper()
	c.onNode("echo '" + xid79 + "' >/sys/module/driver/parameters/log")
	c.awaitQuarantine()
}

// expectBundle collects through the kubelet's exec, and runs the evidence command on the host.
func (c *cluster) expectBundle() {
	archive := c.path("bundle.tar.gz")
	c.t.Log(c.gpuward("evidence", guest.Name, "--bundle", archive, "--collect"))
	for name, want := range map[string]string{
		"README.txt": "Missing: nothing", "evidence-1.txt": "fallen off the bus", "fresh/readings.json": c.record().Inventory[0].UUID, "fresh/command.out": "ExecStart=",
	} {
		c.expectText(name, c.run("tar", "-xzOf", archive, name), want)
	}
}

// rebootForXid drains the only node, on which the only controller runs.
func (c *cluster) rebootForXid() {
	c.expectForgeryIgnored()
	controller, boot, began := c.ownPod("controller"), c.node().Status.NodeInfo.BootID, time.Now()
	c.logXid()
	c.await("the reboot waits for approval", func() bool { return len(c.history(began, "ApprovalNeeded")) > 0 })
	c.expectText("the request for approval", c.history(began, "ApprovalNeeded")[0], "gpuward approve "+guest.Name)
	expect(c, "the faults", strings.Join(c.record().HoldIDs(), " "), "xid-79/0000:07:00")
	c.expectBundle()
	c.await("the job is warned", func() bool { return c.job("first").Annotations[v1alpha1.AnnotationGPUFault] != "" })
	since := c.revision()
	c.submitJob("second")
	c.gpuward("approve", guest.Name)

	evicted := firstWrite(c, &corev1.PodList{}, since, "the job is evicted", func(p *corev1.Pod) bool { return p.Name == "first" && p.DeletionTimestamp != nil })
	rebooted := func(n *corev1.Node) bool { return n.Status.NodeInfo.BootID != boot }
	back := firstWrite(c, &corev1.NodeList{}, since, "the new boot is gated", func(n *corev1.Node) bool { return rebooted(n) && gated(n) })
	expect(c, "the job was evicted before the reboot", c.before(evicted, back), true)
	c.expectPlacedOnlyOnceVerified("second", back.ResourceVersion, rebooted)
	expect(c, "the rungs", c.rungs(began), "reboot")
	expect(c, "the controller's pod", c.ownPod("controller").UID, controller.UID)
}

// expectForgeryIgnored writes an Xid as a tenant could. The story goes on to show that it raised no fault.
func (c *cluster) expectForgeryIgnored() {
	c.onNode("echo '<4>" + strings.Replace(xid79, ":07:", ":0a:", 1) + "' >/dev/kmsg")
	c.must(os.WriteFile(c.path("dmesg.log"), []byte(c.onNode("dmesg -x | grep NVRM")), 0o600))
	c.expectText("what scan makes of dmesg -x", c.gpuward("scan", "--log", c.path("dmesg.log")), "the driver did not write it")
}

// cutPower takes the controller down with the node, so only the API server's policy can keep the next job out.
func (c *cluster) cutPower() {
	c.submitJob("third")
	c.await("the scheduler finds no room", func() bool { return condition(c.job("third"), corev1.PodScheduled).Status == corev1.ConditionFalse })
	boot, since := c.node().Status.NodeInfo.BootID, c.revision()
	c.onNode("sync") // the kubelet and containerd do not sync all that they need
	c.must(c.vm.CutPower())

	rebooted := func(n *corev1.Node) bool { return n.Status.NodeInfo.BootID != boot }
	first := firstWrite(c, &corev1.NodeList{}, since, "the kubelet posts the new boot", rebooted)
	c.expectPlacedOnlyOnceVerified("third", since, rebooted)
	// The simulated kubelet does the same.
	expect(c, "GPUs in the kubelet's first status", gpus(first.Status.Capacity), 0)
	ended := firstWrite(c, &corev1.PodList{}, since, "the job that ran has failed", func(p *corev1.Pod) bool {
		return p.Name == "second" && p.Status.Phase == corev1.PodFailed
	})
	expect(c, "its reason", ended.Status.Reason, "UnexpectedAdmissionError")
}

func (c *cluster) upgrade() {
	const crd = "crd/nodehealths.gpuward.io"
	c.kubectl("patch", crd, "--type=json", `--patch=[{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]`)
	agent, controller := c.ownPod("agent"), c.ownPod("controller")
	c.helm("upgrade", "gpuward", chart, "--reset-then-reuse-values", "--wait", "--set=agent.logLevel=debug", "--set=controller.maxVerifying=10")
	c.expectText("the columns that the hook has brought back", c.kubectl("get", "nodehealths"), "DRIVER")
	expect(c, "the agent is new", c.ownPod("agent").UID != agent.UID, true)
	expect(c, "the controller is new", c.ownPod("controller").UID != controller.UID, true)
	expect(c, "taints", len(c.node().Spec.Taints), 0)
	expect(c, "the job", c.job("third").Status.Phase, corev1.PodRunning)
}

func (c *cluster) uninstall() {
	c.logXid()
	c.helm("uninstall", "gpuward", "--wait")
	expect(c, "the node is still quarantined", quarantined(c.node()), true)
	left := strings.Fields(c.kubectl("get", "--output=name", "--namespace", plane.Namespace,
		"gpupools,mutatingadmissionpolicies,validatingadmissionpolicies,clusterroles,jobs,deployments,daemonsets"))
	left = slices.DeleteFunc(left, func(name string) bool { return !strings.Contains(name, "gpuward") })
	expect(c, "what is left", strings.Join(left, " "), "")
	c.gpuward("uninstall", "--yes", "--release-held")
	expect(c, "taints", len(c.node().Spec.Taints), 0)
}
