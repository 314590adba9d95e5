package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuward/gpuward/internal/ops/settings"
	"github.com/gpuward/gpuward/internal/text"
)

type settingsCommands struct {
	operator
	reveal bool
}

func settingsCommand() *cobra.Command {
	s := &settingsCommands{}
	get := &cobra.Command{Use: "get NAME", Short: "Print one value, and on standard error the rule that owns it", Args: cobra.ExactArgs(1), RunE: s.get}
	get.Flags().BoolVar(&s.reveal, "reveal", false, "print the value even if it is sensitive, or not valid")
	list := &cobra.Command{Use: "list", Short: "List the values, and the rule that owns each", Args: cobra.NoArgs, RunE: s.list}
	s.output.flag(list)
	cmd := group("settings", "Show and change the fleet-wide settings", get, list,
		&cobra.Command{Use: "set NAME VALUE", Short: "Change one value; a VALUE of - is read from standard input", Args: cobra.ExactArgs(2), RunE: s.set},
	)
	return s.connecting(cmd, 30*time.Second)
}

func (s *settingsCommands) load(cmd *cobra.Command) (*corev1.Secret, error) {
	if err := s.connect(); err != nil {
		return nil, err
	}
	secret, err := settings.Load(cmd.Context(), s.kube, s.namespace)
	if err == nil && secret.ResourceVersion == "" {
		cmd.PrintErrf("warning: namespace %s has no Secret %s, so it has only the defaults; check --namespace\n", s.namespace, settings.Secret)
	}
	return secret, err
}

func (s *settingsCommands) list(cmd *cobra.Command, _ []string) error {
	secret, err := s.load(cmd)
	if err != nil {
		return err
	}
	type row struct {
		Name  string `json:"name"`
		Rule  string `json:"rule"`
		Value string `json:"value"`
	}
	var rows []row
	for _, setting := range settings.All {
		value, rule := settings.All.Value(secret, setting)
		rows = append(rows, row{setting.Name, owner(setting, rule), setting.Show(value)})
		warnIfInvalid(cmd, setting, value)
	}
	return s.output.print(cmd.OutOrStdout(), map[string][]row{"settings": rows}, func(p *page) {
		p.row("NAME", "RULE", "VALUE")
		for _, r := range rows {
			fmt.Fprintf(p.table, "%s\t%s\t%s\n", r.Name, r.Rule, text.Line(r.Value, 200))
		}
	})
}

func (s *settingsCommands) get(cmd *cobra.Command, args []string) error {
	setting, err := settings.All.Find(args[0])
	if err != nil {
		return err
	}
	secret, err := s.load(cmd)
	if err != nil {
		return err
	}
	value, rule := settings.All.Value(secret, setting)
	cmd.PrintErrln("rule:", owner(setting, rule))
	if warnIfInvalid(cmd, setting, value); !s.reveal {
		value = setting.Show(value)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), value)
	return err
}

func (s *settingsCommands) set(cmd *cobra.Command, args []string) error {
	setting, err := settings.All.Find(args[0])
	if err != nil {
		return err
	}
	value := args[1]
	if value == "-" {
		const limit = settings.MaxValue + len("\r\n")
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), int64(limit)+1))
		value = string(data)
		if err != nil {
			return err
		} else if len(data) > limit {
			return fmt.Errorf("the value for %s is longer than %d bytes", setting.Name, settings.MaxValue)
		}
	} else if setting.Sensitive && value != "" {
		return fmt.Errorf("%s is sensitive, and others can see a command line: give - as the value, and the secret on standard input", setting.Name)
	}
	if _, err := s.load(cmd); err != nil {
		return err
	}
	warnings, err := settings.All.Set(cmd.Context(), s.kube, s.namespace, setting.Name, value)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", warning)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), setting.Name, "is set")
	return err
}

func owner(setting settings.Setting, rule settings.Rule) string {
	if rule == settings.Declared {
		return "declared by " + setting.Variable()
	}
	return string(rule)
}

func warnIfInvalid(cmd *cobra.Command, setting settings.Setting, value string) {
	if err := setting.Check(value); err != nil {
		cmd.PrintErrf("warning: the value of %s is not valid: %v\n", setting.Name, err)
	}
}
