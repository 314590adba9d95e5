//go:build !nodemo

package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/dev"
)

func demoCommands() []*cobra.Command {
	var exit bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Play faults, repairs and a rollout on a local cluster with simulated hosts",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			binary, err := os.Executable()
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			return dev.Demo(ctx, binary, exit, cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&exit, "exit", false, "end after the stories, with status 0 only if all ended right")
	return []*cobra.Command{cmd}
}
