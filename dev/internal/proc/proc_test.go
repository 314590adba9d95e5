package proc

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// With this variable set, the test binary plays a parent: it starts a child and prints its id.
const parentVariable = "PROC_TEST_PARENT_LOG"

func TestMain(m *testing.M) {
	if log := os.Getenv(parentVariable); log != "" {
		child, err := Start(Spec{Path: "sleep", Args: []string{"600"}, Log: log})
		if err != nil {
			panic(err)
		}
		fmt.Println(child.PID())
		<-child.Done()
		return
	}
	os.Exit(m.Run())
}

func TestChildDiesWhenItsParentIsKilled(t *testing.T) {
	parent := mustStart(t, Spec{Path: os.Args[0], Env: Environ(parentVariable + "=" + filepath.Join(t.TempDir(), "log"))})
	child := printedPID(t, parent)
	parent.Kill()
	eventually(t, "the child is gone", func() bool { return gone(child) })
}

func TestChildOutlivesTheThreadThatStartedIt(t *testing.T) {
	spec := Spec{Path: "sh", Args: []string{"-c", `trap "exit 0" TERM; echo $$; sleep 600 & wait`}, Log: filepath.Join(t.TempDir(), "log")}
	var p *Process
	var err error
	thread := make(chan string)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread ends with the goroutine
		p, err = Start(spec)
		self, _ := os.Readlink("/proc/thread-self")
		thread <- self
	}()
	self := <-thread
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	eventually(t, "the thread has ended", func() bool {
		_, err := os.Stat("/proc/" + self)
		return err != nil || filepath.Base(self) == strconv.Itoa(os.Getpid()) // Go parks the main thread instead
	})
	printedPID(t, p)
	if err := p.Stop(time.Minute); err != nil {
		t.Fatal(err)
	}
}

func TestTheGroupEndsWithItsLeader(t *testing.T) {
	p := shell(t, `sleep 600 & echo $!`)
	grandchild := printedPID(t, p)
	if err := p.Wait(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the grandchild is gone", func() bool { return gone(grandchild) })
}

func TestStopReportsTheStatusAndTheLog(t *testing.T) {
	p := shell(t, `trap "echo disk full >&2; exit 3" TERM; echo $$; sleep 600 & wait`)
	printedPID(t, p)
	err := p.Stop(time.Minute)
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "disk full") {
		t.Fatalf("got %v", err)
	}
}

func TestStopKillsAProcessThatIgnoresSIGTERM(t *testing.T) {
	p := shell(t, `trap "" TERM; echo $$; exec sleep 600`)
	pid := printedPID(t, p)
	if err := p.Stop(10 * time.Millisecond); err == nil || !gone(pid) {
		t.Fatalf("got %v, gone: %t", err, gone(pid))
	}
}

func TestPauseAndResume(t *testing.T) {
	p := mustStart(t, Spec{Path: "sleep", Args: []string{"600"}})
	p.Pause()
	eventually(t, "it is stopped", func() bool { return state(p.PID()) == "T" })
	p.Resume()
	eventually(t, "it runs", func() bool { return state(p.PID()) == "S" })
}

func TestARestartAppendsToTheLogAndShowsOnlyItsOwnOutput(t *testing.T) {
	log := filepath.Join(t.TempDir(), "logs", "echo.log")
	for _, word := range []string{"first", "second"} {
		p := mustStart(t, Spec{Path: "echo", Args: []string{word}, Log: log})
		if err := p.Wait(); err != nil || p.Tail() != word {
			t.Fatalf("got %q, %v", p.Tail(), err)
		}
	}
	if all, _ := os.ReadFile(log); string(all) != "first\nsecond\n" {
		t.Fatalf("the log holds %q", all)
	}
}

func TestTheUsersSettingsDoNotReachAChild(t *testing.T) {
	for _, name := range []string{"KUBECONFIG", "KUBERNETES_SERVICE_HOST", "TEMPORAL_ADDRESS", "TEMPORAL_CONFIG_FILE", "GPUWARD_TOKEN"} {
		t.Setenv(name, "users-own")
	}
	env := Environ("GPUWARD_MODE=ours")
	if i := slices.IndexFunc(env, func(entry string) bool { return strings.HasSuffix(entry, "=users-own") }); i >= 0 {
		t.Errorf("%s is passed on", env[i])
	}
	for _, want := range []string{"GPUWARD_MODE=ours", "KUBECONFIG=/dev/null", "TEMPORAL_CONFIG_FILE=/dev/null"} {
		if !slices.Contains(env, want) {
			t.Errorf("%s is missing", want)
		}
	}
}

func TestFreePortsPassesOverATakenOne(t *testing.T) {
	first, err := FreePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	taken, err := net.Listen("tcp", Loopback(first[0]))
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	cursor.next = first[0] - firstPort
	ports, err := FreePorts(2)
	if err != nil || slices.Contains(ports, first[0]) || ports[0] == ports[1] {
		t.Fatalf("with %d taken, got %v, %v", first[0], ports, err)
	}
}

func shell(t *testing.T, script string) *Process {
	t.Helper()
	return mustStart(t, Spec{Path: "sh", Args: []string{"-c", script}})
}

func mustStart(t *testing.T, spec Spec) *Process {
	t.Helper()
	if spec.Log == "" {
		spec.Log = filepath.Join(t.TempDir(), "log")
	}
	p, err := Start(spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p
}

func printedPID(t *testing.T, p *Process) int {
	t.Helper()
	eventually(t, "an id is printed", func() bool { return strings.HasSuffix(p.Output(), "\n") })
	pid, err := strconv.Atoi(p.Tail())
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func state(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	letter, _, _ := strings.Cut(rest, " ")
	return letter
}

func gone(pid int) bool { return state(pid) == "" || state(pid) == "Z" }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true,
		func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}
