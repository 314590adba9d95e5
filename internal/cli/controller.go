package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/gpuward/gpuward/internal/ops/process"
	"github.com/gpuward/gpuward/workers/controller"
)

func controllerCommand() *cobra.Command {
	var options controller.Options
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Watch the cluster's GPU nodes, and run their workflows",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Resync < 100*time.Millisecond {
				return fmt.Errorf("--resync is %s, and must be at least 100ms", options.Resync)
			}
			if options.MaxVerifying < 1 {
				return fmt.Errorf("--max-verifying is %d, and must be at least 1", options.MaxVerifying)
			}
			options.Level = zap.NewAtomicLevel()
			log, err := process.NewLoggerAt(options.Level)
			if err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			return controller.Run(ctx, options, log)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Namespace, "namespace", "gpuward", "namespace of the settings, the leader's lease and hook Jobs")
	flags.StringVar(&options.MetricsAddr, "metrics-addr", "", "address for /metrics, /healthz and /readyz, such as :9090; empty serves nothing")
	flags.StringVar(&options.GatewayAddr, "gateway-addr", "", "address for the agents' gateway to Temporal, such as :7234; empty serves none")
	flags.StringVar(&options.AgentAccount, "agent-account", "gpuward-agent", "the ServiceAccount in --namespace whose pods the gateway admits")
	flags.BoolVar(&options.LeaderElect, "leader-elect", false, "let only one replica run the watchers")
	spanFlag(flags, &options.Resync, "resync", 20*time.Second, "how soon a workflow that was terminated is started again")
	flags.IntVar(
		&options.MaxVerifying,
		"max-verifying",
		controller.DefaultMaxVerifying,
		"how many nodes are verified at once; the rest wait behind their gates, and faults never wait",
	)
	flags.StringVar(&options.ProfileAddr, "pprof-addr", "", "address for Go's profiles under /debug/pprof, such as 127.0.0.1:6060; empty serves none")
	return cmd
}
