package tests

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuward/gpuward/dev"
	"github.com/gpuward/gpuward/internal/finding"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// faultKind is a fault of one host.
type faultKind struct {
	name  string
	fault dev.Fault
	// strike and mend report whether the run goes on. Only a lasting fault has a mend.
	strike, mend func(c *checked, m *dev.Machine) bool
	// logged is for a fault that shows in no reading, and stands until a reset or a reboot.
	logged bool
}

func does(act func(m *dev.Machine) error) func(*checked, *dev.Machine) bool {
	return func(c *checked, m *dev.Machine) bool { return c.try(act(m)) }
}

func breaks(cure v1alpha1.Action) func(*checked, *dev.Machine) bool {
	return does(func(m *dev.Machine) error { return m.Break(cure) })
}

// postsHardwareFault waits for the hold, since a condition that no controller has seen would go with its Node.
func postsHardwareFault(status corev1.ConditionStatus) func(*checked, *dev.Machine) bool {
	return func(c *checked, m *dev.Machine) bool {
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"HardwareFault","status":%q,"lastTransitionTime":%q}]}}`,
			status, time.Now().Add(8*time.Hour).Format(time.RFC3339))
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.Name()}}
		return c.persist(func() error {
			return c.Kube.Status().Patch(c.ctx, node, client.RawPatch(types.StrategicMergePatchType, patch))
		}) &&
			(status == corev1.ConditionFalse || c.untilNode(m, func(node *corev1.Node) bool { return recordOf(node).Quarantined() }))
	}
}

var (
	deadService  = faultKind{name: "the service dies", strike: breaks(restart)}
	damagedFiles = faultKind{name: "its files are damaged", strike: breaks(reinstall)}
	lostGPU      = faultKind{name: "a GPU falls off the bus", fault: dev.Fault{GPU: true}, strike: does(func(m *dev.Machine) error {
		return errors.Join(m.LoseGPU(3), m.Xid(3, 79))
	})}
	incurable  = faultKind{name: "the service is beyond repair", fault: dev.Fault{Lasting: true}, strike: breaks(dev.Incurable), mend: does((*dev.Machine).Heal)}
	failedTest = faultKind{
		name: "a certification fails", fault: dev.Fault{Lasting: true},
		strike: func(c *checked, m *dev.Machine) bool { return c.certify(m, c.failed) },
		mend:   func(c *checked, m *dev.Machine) bool { return c.certify(m, c.passed) },
	}
	ailments = []faultKind{
		deadService, damagedFiles, lostGPU, incurable, failedTest,
		{
			name: "a condition is dated eight hours ahead", fault: dev.Fault{Lasting: true},
			strike: postsHardwareFault(corev1.ConditionTrue), mend: postsHardwareFault(corev1.ConditionFalse),
		},
		{name: "a bad version is installed", strike: breaks(rollback)},
		{name: "a GPU logs Xid 119", fault: dev.Fault{GPU: true}, logged: true, strike: does(func(m *dev.Machine) error { return m.Xid(1, 119) })},
		{name: "the service dies, and a GPU has ECC errors", fault: dev.Fault{GPU: true}, strike: does(func(m *dev.Machine) error {
			return errors.Join(m.BreakGPU(2, finding.ECCUncorrectable, reboot), m.Break(restart))
		})},
	}
)

func resets(m *dev.Machine) int {
	return len(slices.DeleteFunc(m.Operations(), func(a v1alpha1.Action) bool { return a != resetGPU }))
}

// inject needs a host that has settled.
func (c *checked) inject(m *dev.Machine, a faultKind) bool {
	if boot, before := m.BootID(), resets(m); a.logged {
		a.fault.Stands = func() bool { return m.BootID() == boot && resets(m) == before }
	}
	c.checker.Begin(m.Name(), a.fault)
	c.count("host: " + a.name)
	return a.strike(c, m)
}

func (c *checked) cure(m *dev.Machine, a faultKind) bool {
	c.checker.Mended(m.Name())
	return a.mend(c, m)
}

// attend plays the person on call until the node has settled. A lasting fault is mended once gpuward
// has done all that it can, and another only if a disruption has cost it the one rung that would have helped.
func (c *checked) attend(m *dev.Machine, a faultKind) bool {
	needsPerson := func(node *corev1.Node) bool { return phaseOf(node) == v1alpha1.PhaseNeedsHuman }
	if a.fault.Lasting {
		waits := func(node *corev1.Node) bool {
			return needsPerson(node) || recordOf(node).Hold(loopback) != nil || recordOf(node).Hold("condition:HardwareFault") != nil
		}
		return c.untilNode(m, waits) && c.cure(m, a) && c.untilSettled(m)
	}
	if c.untilNode(m, func(node *corev1.Node) bool { return needsPerson(node) || c.checker.Settled(m.Name()) }) && !c.checker.Settled(m.Name()) {
		c.count("a person had to mend: " + a.name)
		c.try(m.Heal())
	}
	return c.untilSettled(m)
}
