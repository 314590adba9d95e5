package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"strings"
)

// Dockerfile is what the guest needs to know of gpuward's, to make the same image without Docker.
type Dockerfile struct {
	// Tags are the build tags of the binary.
	Tags string
	// Suite is the Debian release of the last stage's base.
	Suite      string
	User       string
	Entrypoint []string
	// copies maps a path in the image to the one in the build stage.
	copies map[string]string
	binary string
}

var (
	goBuild    = regexp.MustCompile(`(?m)^RUN go build -tags (\S+) .* -o (\S+) \.$`)
	debianSlim = regexp.MustCompile(`^debian:([a-z]+)-slim$`)
)

// ReadDockerfile refuses an instruction of the last stage that Image would not carry out.
func ReadDockerfile(name string) (Dockerfile, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return Dockerfile{}, err
	}
	text := string(data)
	build, last := goBuild.FindStringSubmatch(text), strings.LastIndex(text, "\nFROM ")
	if build == nil || last < 0 {
		return Dockerfile{}, fmt.Errorf("%s: expected a stage with RUN go build -tags TAGS ... -o FILE, and then another stage", name)
	}
	d := Dockerfile{Tags: build[1], binary: build[2], copies: map[string]string{}}
	for line := range strings.Lines(text[last:]) {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		if err := d.apply(line); err != nil {
			return Dockerfile{}, fmt.Errorf("%s: %q: %w", name, line, err)
		}
	}
	return d, nil
}

func (d *Dockerfile) apply(line string) error {
	instruction, rest, _ := strings.Cut(line, " ")
	switch words := strings.Fields(rest); {
	case instruction == "FROM" && debianSlim.MatchString(rest):
		d.Suite = debianSlim.FindStringSubmatch(rest)[1]
	case instruction == "USER":
		d.User = rest
	case instruction == "ENTRYPOINT":
		return json.Unmarshal([]byte(rest), &d.Entrypoint)
	case instruction == "COPY" && len(words) == 3 && strings.HasPrefix(words[0], "--from="):
		from, to := words[1], words[2]
		if strings.HasSuffix(to, "/") {
			to += path.Base(from)
		}
		d.copies[to] = from
	default:
		return errors.New("the guest's image cannot follow this; teach it in dev/internal/guest/dockerfile.go")
	}
	return nil
}

// layer has what the last stage copies. This machine stands in for the build stage.
func (d Dockerfile) layer(binary string) (Files, error) {
	files := Files{}
	for to, from := range d.copies {
		if from == d.binary {
			from = binary
		}
		data, err := os.ReadFile(from)
		if err != nil {
			return nil, fmt.Errorf("the image needs %s: %w", to, err)
		}
		files[strings.TrimPrefix(to, "/")] = data
	}
	return files, nil
}
