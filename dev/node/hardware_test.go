//go:build node

package node

import (
	"strings"

	"github.com/gpuward/gpuward/dev/internal/guest"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// shutDown sends EXT4_IOC_SHUTDOWN to the file system at a folder.
func (c *cluster) shutDown(folder string) {
	c.onNode(`perl -e 'open(my $fs, "<", $ARGV[0]) or die $!; my $flags = pack("L", 2); ioctl($fs, 0x8004587d, $flags) or die $!' ` + folder)
}

func (c *cluster) shutDownFileSystem() {
	const volume = "/var/lib/kubelet/plugins/kubernetes.io/csi/test/globalmount"
	mount := func(folder string) {
		c.onNode("mkfs.ext4 -q -F /dev/vdd; mkdir -p " + folder + "; mount /dev/vdd " + folder)
	}
	mount(volume)
	c.shutDown(volume)
	c.await("the agent reports the tenant's volume", func() bool {
		return strings.Contains(c.kubectl("get", "nodehealth", guest.Name, "--output=yaml"), "detail: elsewhere")
	})
	expect(c, "the holds", len(c.record().Holds), 0)

	c.onNode("umount " + volume)
	mount("/scratch")
	c.shutDown("/scratch")
	c.awaitQuarantine()
	expect(c, "the faults", strings.Join(c.record().HoldIDs(), " "), "filesystem-failed")
	c.await("the node needs a person", func() bool { return c.node().Labels[v1alpha1.LabelPhase] == string(v1alpha1.PhaseNeedsHuman) })
	c.onNode("umount /scratch")
	c.gpuward("clear", guest.Name, "--yes")
	c.awaitServing()
}

// losePort uses the kernel's software RoCE on one end of a virtual cable.
func (c *cluster) losePort() {
	c.onNode("modprobe rdma_rxe; ip link add roce0 up type veth peer name switch0; ip link set switch0 up; rdma link add rxe0 type rxe netdev roce0")
	c.await("the agent has seen the port", func() bool {
		return c.kubectl("get", "nodehealth", guest.Name, "--output=jsonpath={.status.hardware.rdmaPorts}") == "1"
	})
	c.breakService("ip link set switch0 down")
	expect(c, "the faults", strings.Join(c.record().HoldIDs(), " "), "port-down/rxe0")
	c.onNode("ip link set switch0 up")
	c.awaitServing()

	// The later stories reboot the guest, and would wait for this port.
	c.breakService("rdma link delete rxe0")
	expect(c, "the faults", strings.Join(c.record().HoldIDs(), " "), "nic-lost/rxe0")
	c.gpuward("clear", guest.Name, "--yes")
	c.awaitServing()
}
