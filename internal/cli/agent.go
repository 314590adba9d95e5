package cli

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/gpuward/gpuward/activities/host"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/host/journal"
	"github.com/gpuward/gpuward/internal/host/nvml"
	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/workers/agent"
)

func agentCommand() *cobra.Command {
	var options agent.Options
	var logLevel, collect string
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Watch this host's hardware and service, and carry out its repairs",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if collect != "" {
				return host.Collect(cmd.Context(), options.Host, collect, cmd.OutOrStdout())
			}
			log, err := process.NewLogger(logLevel)
			if err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
			defer stop()
			return agent.Run(ctx, options, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Host.Node, "node", os.Getenv("NODE_NAME"), "name of this host's Node; $NODE_NAME if not given")
	flags.StringVar(&options.Host.Config, "config", "", "YAML file with the host profile; without one the agent watches only the hardware")
	flags.StringVar(&options.Host.Root, "host-root", "/", "folder where the host's root is mounted")
	flags.IntVar(&options.Host.PID, "host-pid", 0, "process whose namespaces commands enter, 1 in a pod; 0 runs them directly")
	flags.StringVar(&options.Host.StateDir, "state-dir", "/var/lib/gpuward", "folder for the journal of attempts; it must outlive a reboot")
	flags.StringVar(&options.MetricsAddr, "metrics-addr", "", "address for /metrics, /healthz and /readyz, such as :9091; empty serves nothing")
	flags.StringVar(&options.Gateway.Address, "gateway", "", "host:port of the controller's gateway; without it the agent connects to Temporal itself")
	flags.StringVar(&options.Gateway.CAFile, "gateway-ca", "", "file with the gateway's certificate")
	flags.StringVar(&options.Gateway.TokenFile, "gateway-token", "", "file with this pod's ServiceAccount token for the audience gpuward-gateway")
	flags.StringVar(&collect, "collect", "", "only print fresh readings, or the output of the evidence command, and end: readings or command")
	flags.StringVar(&logLevel, "log-level", "info", "debug, info, warn or error")
	return cmd
}

// hiddenCommands are the children that the agent starts from its own binary.
func hiddenCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use: nvml.ProbeCommand + " LIBRARY", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return nvml.Serve(args[0], cmd.OutOrStdout()) },
	}, {
		Use: journal.RunnerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return journal.Serve() },
	}}
}
