// Package cli is the gpuward command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs the command line, and returns the exit status.
func Main() int {
	root := &cobra.Command{
		Use:           "gpuward",
		Short:         "Keep the GPU nodes of a Kubernetes cluster fit for work",
		Version:       thisBuild().Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(demoCommands()...)
	root.AddCommand(controllerCommand(), agentCommand(), scanCommand(), settingsCommand())
	root.AddCommand(applyCRDsCommand(), uninstallCommand())
	root.AddCommand(hiddenCommands()...)
	addOperatorCommands(root)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if message := err.Error(); message != "" {
		fmt.Fprintln(os.Stderr, "gpuward:", message)
	}
	var exit interface{ ExitCode() int }
	if errors.As(err, &exit) && exit.ExitCode() > 0 {
		return exit.ExitCode()
	}
	return 1
}

// untilSignal returns a context that ends on the first SIGINT or SIGTERM. A second one ends the process.
func untilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
