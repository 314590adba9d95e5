package fakesys_test

import (
	"testing"
	"time"

	"github.com/gpuward/gpuward/dev/internal/fakesys"
	"github.com/gpuward/gpuward/internal/node/record"
)

const first = "0000:14:00"

var port = fakesys.Port("mlx5_0")

// raise has a counter rise at each look.
func (m *machine) raise(counter string, by int, span time.Duration) {
	for i := 1; i <= int(span/(30*time.Second)); i++ {
		m.Write(port+counter, i*by)
		m.pass(time.Second)
	}
}

func (m *machine) flap(times int) {
	for range times {
		m.SetLink("mlx5_0", false)
		m.pass(time.Second)
		m.SetLink("mlx5_0", true)
		m.pass(time.Minute)
	}
}

func TestAPortIsJudgedByWhatItHasHad(t *testing.T) {
	down := func(m *machine) { m.SetLink("mlx5_0", false) }
	playAll(t, true, map[string]story{
		"it stays down":               {"port-down/" + first + "=human", down},
		"it is back soon":             {"", func(m *machine) { m.flap(1) }},
		"it is back late":             {"", func(m *machine) { down(m); m.pass(time.Hour); m.SetLink("mlx5_0", true) }},
		"it is slower":                {"port-slow/" + first + "=human", func(m *machine) { m.Write(port+"rate", "200 Gb/sec (2X NDR)") }},
		"it is slower after a reboot": {"port-slow/" + first + "=human", func(m *machine) { m.Write(port+"rate", "200 Gb/sec (2X NDR)"); m.reboot() }},
		"its device vanishes":         {"nic-lost/" + first + "=human", func(m *machine) { m.Remove("/sys/class/infiniband/mlx5_0") }},
		"it trains after a reboot":    {"settling:" + first, func(m *machine) { m.SetState("mlx5_0", "2: INIT", "5: LinkUp"); m.reboot() }},
		"it never ends its training":  {"port-down/" + first + "=human", func(m *machine) { down(m); m.reboot(); m.pass(10 * time.Minute) }},
		"it has another name after a reboot": {"", func(m *machine) {
			m.Remove("/sys/class/infiniband/mlx5_0")
			m.AddCard("mlx5_7", fakesys.NIC(0))
			m.reboot()
			m.pass(time.Hour)
		}},
		"the drivers are being replaced": {"settling:" + first + " settling:0000:1c:00", func(m *machine) { m.Remove("/sys/class/infiniband") }},
		"a virtual machine takes it": {"", func(m *machine) {
			m.Remove("/sys/class/infiniband/mlx5_0")
			m.Link(fakesys.NIC(0).Folder()+"/driver", "/sys/bus/pci/drivers/vfio-pci")
		}},
		"a pod takes it": {"", func(m *machine) {
			m.Remove("/sys/class/infiniband/mlx5_0")
			m.Write("/sys/module/ib_core/parameters/netns_mode", "N")
		}},
		"its state cannot be read, and another is down": {"port-down/0000:1c:00=human unknown:network", func(m *machine) {
			m.Write(port+"state", "")
			m.SetLink("mlx5_1", false)
		}},
		"an unreadable state proves no cure": {"settling:" + first + " unknown:network", func(m *machine) {
			down(m)
			m.pass(5 * time.Minute)
			m.Write(port+"state", "")
			m.reboot()
		}},
		"a person accepts its loss, which outlasts a reboot": {"", func(m *machine) {
			down(m)
			m.pass(5 * time.Minute)
			f := m.memory.Report(nil).Findings[0]
			m.memory.Hardware.Ports.Follow(&record.Record{Dismissed: map[string]time.Time{record.FaultID(f): f.Since.Time}})
			m.reboot()
			m.pass(time.Hour)
		}},
	})
}

func TestCountersCountByTheirRise(t *testing.T) {
	errors := func(counter string) string { return "port-errors:" + counter + "/" + first + "=human" }
	warning := func(counter string) string { return "port-warning:" + counter + "/" + first + "=none" }
	flapping := "port-flapping/" + first + "=human"
	playAll(t, true, map[string]story{
		"two flaps":                 {"", func(m *machine) { m.flap(2) }},
		"three flaps":               {flapping, func(m *machine) { m.flap(3) }},
		"three flaps in two hours":  {"", func(m *machine) { m.flap(2); m.pass(time.Hour); m.flap(1) }},
		"three flaps between looks": {flapping, func(m *machine) { m.raise("counters/link_downed", 1, 90*time.Second) }},
		"two flaps that the counter shows too": {"", func(m *machine) {
			for i := range 2 {
				m.Write(port+"counters/link_downed", i+1)
				m.flap(1)
			}
		}},
		"120 symbol errors in an hour": {"", func(m *machine) { m.raise("counters/symbol_error", 12, 5*time.Minute) }},
		"121 of them":                  {errors("symbol_error"), func(m *machine) { m.raise("counters/symbol_error", 11, 330*time.Second) }},
		"symbol errors while the link goes down": {"", func(m *machine) {
			m.Write(port+"counters/symbol_error", 65535)
			m.Write(port+"counters/link_downed", 1)
		}},
		"one error of the link's integrity": {errors("local_link_integrity_errors"), func(m *machine) {
			m.Write(port+"counters/local_link_integrity_errors", 1)
		}},
		"ten receive errors a second": {"", func(m *machine) { m.raise("counters/port_rcv_errors", 300, 10*time.Minute) }},
		"a burst of more":             {warning("port_rcv_errors"), func(m *machine) { m.raise("counters/port_rcv_errors", 301, 2*time.Minute) }},
		"more for long": {errors("port_rcv_errors") + " " + warning("port_rcv_errors"), func(m *machine) {
			m.raise("counters/port_rcv_errors", 301, 5*time.Minute)
		}},
		"a receiver that is not ready": {warning("rnr_nak_retry_err"), func(m *machine) { m.raise("hw_counters/rnr_nak_retry_err", 9, time.Hour) }},
		"a counter without a PMA":      {"", func(m *machine) { m.Write(port+"counters/symbol_error", "N/A (no PMA)") }},
		"one unreadable counter hides no other": {errors("local_link_integrity_errors") + " unknown:network", func(m *machine) {
			m.Write(port+"counters/symbol_error", "?")
			m.Write(port+"counters/local_link_integrity_errors", 1)
		}},
	})
}

func TestSomePortsAreNeverAFault(t *testing.T) {
	thenDown := func(m *machine, name string) { m.pass(time.Minute); m.SetLink(name, false) }
	route := func(m *machine, name string) {
		m.Write("/proc/1/net/route", "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n"+
			"ib-mlx5_1\t00000000\t0100010A\t0003\t0\t0\t200\t00000000\n"+name+"\t00000000\t0100000A\t0003\t0\t0\t100\t00000000")
	}
	apart := fakesys.Function{Address: "0000:a0:00.0", Vendor: "0x15b3", Class: "0x020000", Driver: "mlx5_core"}
	playAll(t, false, map[string]story{
		"one that was never up": {"", func(m *machine) { m.SetLink("mlx5_0", false); m.pass(time.Hour) }},
		"full counters": {"", func(m *machine) {
			m.Write(port+"counters/link_downed", 255)
			m.Write(port+"counters/symbol_error", 65535)
		}},
		"though they hide no flaps": {"port-flapping/" + first + "=human", func(m *machine) {
			m.Write(port+"counters/link_downed", 255)
			m.pass(time.Second)
			m.flap(3)
		}},
		"a virtual function": {"", func(m *machine) {
			m.Link(fakesys.NIC(0).Folder()+"/physfn", fakesys.NIC(1).Folder())
			thenDown(m, "mlx5_0")
		}},
		"the default route's": {"", func(m *machine) {
			route(m, "ib-mlx5_0")
			thenDown(m, "mlx5_0")
			m.Remove("/proc/1/net/route")
		}},
		"but not a later default route's": {"port-down/0000:1c:00=human", func(m *machine) { route(m, "ib-mlx5_0"); thenDown(m, "mlx5_1") }},
		"one in the default route's bond": {"", func(m *machine) {
			route(m, "bond0")
			m.Link("/sys/class/net/bond0/lower_ib-mlx5_0", fakesys.NIC(0).Folder()+"/net/ib-mlx5_0")
			thenDown(m, "mlx5_0")
		}},
		"one on a NUMA node without a GPU": {"", func(m *machine) {
			far := apart
			far.NUMANode = 1
			m.AddCard("mlx5_9", far)
			thenDown(m, "mlx5_9")
		}},
		"a BlueField apart from the GPUs": {"", func(m *machine) {
			m.AddCard("mlx5_9", apart)
			m.Write("/sys/class/infiniband/mlx5_9/hca_type", "MT41692")
			thenDown(m, "mlx5_9")
		}},
		"but not another card there": {"port-down/0000:a0:00=human", func(m *machine) { m.AddCard("mlx5_9", apart); thenDown(m, "mlx5_9") }},
	})
}
