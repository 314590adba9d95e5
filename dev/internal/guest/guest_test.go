package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAMissingProgramIsAnErrorThatSaysHowToGetIt(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := fmt.Sprint(CheckHost())
	if !strings.Contains(err, "qemu-system-x86_64") || !strings.Contains(err, "apt-get install") || !strings.Contains(err, " qemu-system-x86 ") {
		t.Fatal(err)
	}
}

func TestTheImageFollowsTheDockerfileOrRefusesIt(t *testing.T) {
	const name = "../../../Dockerfile"
	d, err := ReadDockerfile(name)
	if got := fmt.Sprint(d.Suite, " ", d.User, " ", d.Entrypoint, " ", len(d.copies), " ", err); got != "bookworm 65532:65532 [gpuward] 2 <nil>" {
		t.Fatal(got)
	}
	text, _ := os.ReadFile(name)
	longer := filepath.Join(t.TempDir(), "Dockerfile")
	if err := os.WriteFile(longer, append(text, "RUN apt-get install curl\n"...), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadDockerfile(longer); !strings.Contains(fmt.Sprint(err), "RUN apt-get install curl") {
		t.Fatalf("got %v", err)
	}
}
