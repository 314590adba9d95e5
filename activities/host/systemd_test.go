package host

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/gpuward/gpuward/internal/temporal/task"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// systemctl is a stand-in. A unit is active while it has a file, and starts if the daemon succeeds.
const systemctl = `verb=$1 status=0; shift
for unit; do
	case $verb in
	is-active) if [ -e "active.$unit" ]; then echo active; else echo failed; status=3; fi ;;
	stop) echo "stop $unit" >>log; rm "active.$unit" ;;
	start | restart) echo "start $unit" >>log; rm -f "active.$unit"; usr/bin/fabricd && : >"active.$unit" || status=1 ;;
	esac
done
exit $status`

// withDpkg makes the real dpkg work in the host's folder, where version 1 of a package works and version 2 does not.
func (r *rig) withDpkg() {
	dpkg, err := exec.LookPath("dpkg")
	if err != nil {
		r.t.Fatal("this test needs dpkg: install the package of that name")
	}
	r.program("dpkg", `exec `+dpkg+` --root="$ROOT" --log="$ROOT/dpkg.log" --force-not-root --force-bad-path "$@"`)
	r.program("dpkg-query", `exec `+dpkg+`-query --admindir="$ROOT/var/lib/dpkg" "$@"`)
	r.write("var/lib/dpkg/status", "")
	for _, folder := range []string{"var/lib/dpkg/info", "var/lib/dpkg/updates", "debs"} {
		r.do(os.MkdirAll(r.dir+"/"+folder, 0o755))
	}
	for version, daemon := range map[string]string{"1:1.0-1": "exit 0", "1:2.0-1": "echo mismatch >&2; exit 1"} {
		r.write("build/DEBIAN/control", "Package: fabric\nVersion: "+version+"\nArchitecture: all\nMaintainer: test\nDescription: test\n")
		r.write("build/usr/bin/fabricd", "#!/bin/sh\n"+daemon)
		r.do(os.Chmod(r.dir+"/build/DEBIAN", 0o755))
		if output, err := exec.Command(dpkg+"-deb", "-Znone", "--root-owner-group", "--build", r.dir+"/build", r.dir+"/debs").CombinedOutput(); err != nil {
			r.t.Fatalf("%v: %s", err, output)
		}
	}
}

func TestTheSystemdProfileReinstallsAndRollsBackWithDpkg(t *testing.T) {
	r := newRig(t)
	r.withDpkg()
	r.program("systemctl", systemctl)
	r.open("service: {profile: systemd, units: [fabric], binary: /usr/bin/fabricd, systemd: {package: fabric, manager: dpkg, packageDir: " + r.dir + "/debs}}")
	r.expectService("Unhealthy service-missing")
	r.repair(v1alpha1.ActionReinstall, "", task.Unavailable)
	r.repair(v1alpha1.ActionReinstall, "1:1.0-1", task.Finished)
	r.expectService("Healthy 1:1.0-1")

	r.do(os.Remove(r.dir + "/usr/bin/fabricd"))
	r.expectService("Unhealthy service-missing 1:1.0-1")
	r.repair(v1alpha1.ActionReinstall, "", task.Finished)
	r.expectService("Healthy 1:1.0-1")

	if ran := r.repair(v1alpha1.ActionReinstall, "1:2.0-1", task.Failed); !strings.Contains(ran.Detail, "mismatch") {
		t.Errorf("got %+v", ran)
	}
	r.expectService("Unhealthy service-unhealthy 1:2.0-1")
	r.repair(v1alpha1.ActionRollback, "0.9", task.Failed)
	r.repair(v1alpha1.ActionRollback, "1:1.0-1", task.Finished)
	r.expectService("Healthy 1:1.0-1")
}

// withApt makes the real apt use the folder of withDpkg as its only source, of which it has no list yet.
func (r *rig) withApt() {
	apt, err := exec.LookPath("apt-get")
	if err != nil {
		r.t.Fatal("this test needs apt-get: install the package apt")
	}
	r.withDpkg()
	r.program("apt-get", `APT_CONFIG="$ROOT/apt.conf" exec `+apt+` "$@"`)
	r.write("apt.conf", fmt.Sprintf(`Dir "%s"; Dir::State::status "%[1]s/var/lib/dpkg/status"; Dir::Bin::dpkg "%[1]s/usr/local/bin/dpkg";
		APT::Sandbox::User "root";`, r.dir))
	r.write("etc/apt/sources.list", "deb [trusted=yes] file:"+r.dir+"/debs ./\n")
	r.write("debs/Packages", "")
	for _, folder := range []string{"var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/log/apt"} {
		r.do(os.MkdirAll(r.dir+"/"+folder, 0o755))
	}
}

// apt says "Reinstallation of fabric is not possible, it cannot be downloaded", and exits with 0.
func TestAReinstallThatAptCannotDownloadFailsAndOldListsAreUpdated(t *testing.T) {
	r := newRig(t)
	r.withApt()
	r.program("systemctl", systemctl)
	r.open("service: {profile: systemd, units: [fabric], binary: /usr/bin/fabricd, systemd: {package: fabric}}")
	const file = "fabric_1.0-1_all.deb"
	install := exec.Command(r.dir+"/usr/local/bin/dpkg", "--install", r.dir+"/debs/"+file)
	install.Env = append(os.Environ(), "ROOT="+r.dir)
	r.do(install.Run())
	r.do(os.Remove(r.dir + "/usr/bin/fabricd"))
	r.expectService("Unhealthy service-missing 1:1.0-1")
	if ran := r.repair(v1alpha1.ActionReinstall, "", task.Failed); !strings.Contains(ran.Detail, "apt cannot download fabric=1:1.0-1") {
		t.Fatalf("got %+v", ran)
	}

	deb := r.read("debs/" + file)
	r.write("debs/Packages", fmt.Sprintf("Package: fabric\nVersion: 1:1.0-1\nArchitecture: all\nFilename: ./%s\nSize: %d\nSHA256: %x\n",
		file, len(deb), sha256.Sum256([]byte(deb))))
	r.repair(v1alpha1.ActionReinstall, "", task.Finished)
	r.expectService("Healthy 1:1.0-1")
}

func TestARepairSweepsDanglingLinksAndGoesOnIfThatFails(t *testing.T) {
	r := newRig(t)
	r.program("systemctl", systemctl)
	r.write("usr/bin/fabricd", "#!/bin/sh")
	r.do(os.MkdirAll(r.dir+"/etc/systemd/system/a.wants", 0o755))
	r.do(os.Symlink("/gone", r.dir+"/etc/systemd/system/a.wants/fabric.service"))
	r.do(os.Symlink("fabric.service", r.dir+"/etc/systemd/system/fabric.service"))
	r.open("service: {profile: systemd, units: [fabric]}")
	r.repair(v1alpha1.ActionRestart, "", task.Finished)
	if _, err := os.Lstat(r.dir + "/etc/systemd/system/a.wants/fabric.service"); err == nil || r.logs.FilterMessageSnippet("cannot sweep").Len() != 1 {
		t.Fatalf("the link gives %v, and the log is %v", err, r.logs.All())
	}
}

func TestAResetStopsTheActiveUnitsAndRestoresThemAfterAFailure(t *testing.T) {
	r := newRig(t)
	r.program("systemctl", systemctl)
	r.program("reset-gpus", `echo "reset $1" >>log; exit 1`)
	r.write("usr/bin/fabricd", "#!/bin/sh")
	r.write("active.persistence.service", "")
	r.open("resetGPU: {command: [reset-gpus, $GPUWARD_DEVICES], stopUnits: [persistence, idle]}")
	r.repair(v1alpha1.ActionResetGPU, "", task.Unavailable, "--all")
	r.repair(v1alpha1.ActionResetGPU, "", task.Failed, "GPU-a", "GPU-b")
	if log := r.read("log"); log != "stop persistence.service\nreset GPU-a,GPU-b\nstart persistence.service\n" {
		t.Fatalf("got %q", log)
	}
}
