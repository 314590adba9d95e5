package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/node/record"
)

// build is what version prints. Its JSON is a promise to users.
type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Record is the newest format of a node's record that this release reads.
	Record int `json:"record"`
}

// version is set by the image's build, which has no git history to tell it.
var version string

func thisBuild() build {
	b := build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, Record: record.Version}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(version, info.Main.Version, b.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

func versionCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "version", Short: "Print this binary's version", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		b := thisBuild()
		return output.print(cmd.OutOrStdout(), b, func(p *page) {
			p.field("Version", b.Version)
			p.field("Commit", b.Commit)
			p.field("Go", b.Go)
			p.field("Platform", b.Platform)
			p.field("Record", strconv.Itoa(b.Record))
		})
	}}
	output.flag(cmd)
	return cmd
}
