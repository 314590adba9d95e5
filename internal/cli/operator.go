package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-logr/zapr"
	"github.com/spf13/cobra"
	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"
	"go.uber.org/zap"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuward/gpuward/internal/cli/status"
	"github.com/gpuward/gpuward/internal/temporal/conn"
	"github.com/gpuward/gpuward/internal/text"
	"github.com/gpuward/gpuward/k8s/api/v1alpha1"
)

// addOperatorCommands also makes the binary a kubectl plugin, under the two names that kubectl looks for.
func addOperatorCommands(root *cobra.Command) {
	root.AddCommand(statusCommand(), explainCommand(), evidenceCommand(), clearCommand(), approveCommand(), repairCommand(), reportCommand(),
		pauseCommand(), resumeCommand(), maintenanceCommand(), breakerCommand(), recordCommand(), doctorCommand(), versionCommand())
	root.AddCommand(incidentsCommand(), statsCommand(), certifyCommand(), scoresCommand(), rolloutCommand(),
		workCommand("reboot", v1alpha1.ActionReboot, "Drain a node in its turn, reboot it and verify it"),
		workCommand("reset", v1alpha1.ActionResetGPU, "Drain a node in its turn, reset its GPUs and verify it"))
	switch filepath.Base(os.Args[0]) {
	case "kubectl-gpuward":
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl gpuward"}
	case "kubectl_complete-gpuward":
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
}

// operator is one run of one command: its flags and its connections.
type operator struct {
	kubeconfig, context, namespace string
	requestTimeout                 time.Duration
	output                         format
	// formats are those that the command has beside the usual ones.
	formats              []string
	selector, by, reason string
	yes, wait            bool
	timeout              time.Duration
	// warn, if set, sees the nodes of an action before anyone is asked about them.
	warn func(*status.Snapshot, []status.Node)
	// check, if set, keeps a workflow from being started for a node.
	check func(status.Node) error

	cmd    *cobra.Command
	config *rest.Config
	kube   client.Client
}

// flags gives a command what all of them share with kubectl.
func (o *operator) flags(cmd *cobra.Command) *cobra.Command {
	o.output.flag(cmd, o.formats...)
	return o.connecting(cmd, 30*time.Second)
}

// connecting adds the flags that say which cluster is meant.
func (o *operator) connecting(cmd *cobra.Command, requestTimeout time.Duration) *cobra.Command {
	o.cmd = cmd
	flags := cmd.PersistentFlags()
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "the kubeconfig file, in place of KUBECONFIG")
	flags.StringVar(&o.context, "context", "", "the kubeconfig context")
	if cmd.Flags().Lookup("namespace") == nil {
		flags.StringVarP(&o.namespace, "namespace", "n", "gpuward", "the controller's namespace")
	}
	spanFlag(flags, &o.requestTimeout, "request-timeout", requestTimeout, "how long one request may take")
	_ = cmd.RegisterFlagCompletionFunc("context", o.completeContexts) // the flag exists
	return cmd
}

// command runs with Kubernetes connected.
func (o *operator) command(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := untilSignal(cmd)
		defer stop()
		err := o.connect()
		if err == nil {
			for i := range args { // as kubectl and the workflows' ids write it
				args[i] = strings.TrimPrefix(args[i], "node/")
			}
			err = run(ctx, args)
		}
		if err != nil {
			return errors.New(plain(err.Error())) // it may quote a node or a server
		}
		return nil
	}
	return o.flags(cmd)
}

// group is a command that only has others beneath it. Unlike cobra's default, it fails on a mistyped one.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func (o *operator) kubeconfigs() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: o.context})
}

func (o *operator) connect() (err error) {
	if o.requestTimeout <= 0 {
		return fmt.Errorf("--request-timeout is %s, and must be positive", o.requestTimeout)
	}
	if o.config, err = o.kubeconfigs().ClientConfig(); err != nil {
		return fmt.Errorf("cannot find a cluster; check KUBECONFIG and --context: %w", err)
	}
	ctrllog.SetLogger(zapr.NewLogger(zap.NewNop()))
	o.config.QPS, o.config.UserAgent, o.config.Timeout = -1, "gpuward", o.requestTimeout
	types := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(types), v1alpha1.AddToScheme(types)); err != nil {
		return err
	}
	o.kube, err = client.New(o.config, client.Options{Scheme: types})
	return err
}

// connectDynamic also returns a client for the kinds that the scheme lacks.
func (o *operator) connectDynamic() (dynamic.Interface, error) {
	if err := o.connect(); err != nil {
		return nil, err
	}
	return dynamic.NewForConfig(o.config)
}

// dialTemporal fails soon if Temporal is away, where the SDK would retry for as long as it is let.
func (o *operator) dialTemporal(ctx context.Context) (temporal.Client, error) {
	c, err := conn.Dial(zap.NewNop())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, min(o.requestTimeout, 10*time.Second))
	defer cancel()
	namespace := conn.Namespace()
	if _, err := c.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace}); err != nil {
		c.Close()
		return nil, fmt.Errorf("cannot reach namespace %s of Temporal; check TEMPORAL_ADDRESS and the other TEMPORAL_* variables: %w", namespace, err)
	}
	return c, nil
}

// load goes on without the pause of all pools, since many who may read Nodes may not read Secrets.
func (o *operator) load(ctx context.Context, scope status.Scope) (*status.Snapshot, error) {
	s, err := status.Load(ctx, o.kube, scope)
	if err != nil {
		return nil, err
	}
	if s.Paused, err = status.Pause(ctx, o.kube, o.namespace); err != nil {
		o.cmd.PrintErrln("warning: cannot tell whether all pools are paused:", plain(err.Error()))
	}
	return s, nil
}

// signed adds the flags that say who gives a command, and why.
func (o *operator) signed(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&o.by, "by", "", "who does this (default: your Kubernetes user)")
	cmd.Flags().StringVar(&o.reason, "reason", "", "why, for whoever looks next")
	return cmd
}

func (o *operator) who(ctx context.Context) string {
	if review := (&authenticationv1.SelfSubjectReview{}); o.by == "" && o.kube.Create(ctx, review) == nil {
		o.by = review.Status.UserInfo.Username
	}
	if local, err := user.Current(); o.by == "" && err == nil {
		o.by = local.Username
	}
	return cmp.Or(text.Line(o.by, 64), "someone")
}

// signature is the "who: why" of an annotation.
func (o *operator) signature(ctx context.Context) string {
	return o.who(ctx) + ": " + cmp.Or(text.Line(o.reason, 190), "no reason given")
}

// completing offers the names that begin with what has been typed.
func (o *operator) completing(names func(context.Context, client.Reader) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) (offers []string, _ cobra.ShellCompDirective) {
		o.requestTimeout = 5 * time.Second
		if o.connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		all, _ := names(cmd.Context(), o.kube) // a shell has no place for an error
		for _, name := range all {
			if strings.HasPrefix(name, typed) {
				offers = append(offers, name)
			}
		}
		return offers, cobra.ShellCompDirectiveNoFileComp
	}
}

func (o *operator) completeContexts(*cobra.Command, []string, string) (offers []string, _ cobra.ShellCompDirective) {
	config, _ := o.kubeconfigs().RawConfig()
	for name := range config.Contexts {
		offers = append(offers, name)
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
