//go:build node

package node

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/dev/internal/fakebmc"
	"github.com/gpuward/gpuward/dev/internal/guest"
	"github.com/gpuward/gpuward/dev/internal/plane"
)

// cyclePower has a controller on this machine take over, since the chart's runs on the guest and goes off with it.
func (c *cluster) cyclePower() {
	bmc := fakebmc.Start(fakebmc.Options{Vendor: fakebmc.Vendors["Supermicro"], UUID: guest.UUID, Delay: 2 * time.Second, Switch: func(on bool) {
		if err := c.vm.Switch(on); err != nil {
			c.t.Error(err)
		}
	}})
	defer bmc.Stop()
	secret := &corev1.Secret{Data: bmc.Secret(guest.Name)}
	secret.Namespace, secret.Name = plane.Namespace, "bmcs"
	c.must(c.Kube.Create(c.ctx, secret))
	scale := func(replicas string) {
		c.kubectl("scale", "deployment/gpuward-controller", "--namespace", plane.Namespace, "--replicas", replicas)
	}
	pool := "gpupool/" + c.record().Pool
	ladder := c.kubectl("get", pool, "--output=jsonpath={.spec.repair.ladder}")
	setLadder := func(ladder string) {
		c.kubectl("patch", pool, "--type=merge", "--field-manager=helm", `--patch={"spec": {"repair": {"ladder": `+ladder+`}}}`)
	}
	setLadder(`[{"action": "power-cycle", "drain": false, "redfish": {"secretName": "bmcs"}}]`)
	c.await("the doctor finds nothing wrong with the pool or its BMC", func() bool {
		_, err := c.try(c.path("gpuward"), "doctor")
		return err == nil
	})

	boot, began := c.node().Status.NodeInfo.BootID, time.Now()
	c.logXid()
	c.await("the power cycle waits for approval", func() bool { return len(c.history(began, "ApprovalNeeded")) > 0 })
	c.gpuward("pause", guest.Name)
	c.gpuward("approve", guest.Name)
	scale("0")
	c.kubectl("wait", "--for=delete", "pods", "--namespace", plane.Namespace, "--selector=app.kubernetes.io/component=controller", "--timeout=5m")
	outside, err := c.StartController(c.ctx)
	c.must(err)
	defer outside.Kill()
	c.onNode("sync")
	c.gpuward("resume", guest.Name)
	c.await("the guest has booted again", func() bool { return c.node().Status.NodeInfo.BootID != boot })
	outside.Kill()
	scale("1")
	c.awaitServing()
	expect(c, "the power", bmc.Changes(), "Off On")
	expect(c, "the rungs", c.rungs(began), "power-cycle")
	setLadder(ladder)
	c.kubectl("delete", "pod", "third", "--ignore-not-found")
	c.submitJob("third")
	c.awaitRunning("third")
}
