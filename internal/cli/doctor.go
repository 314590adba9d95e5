package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/doctor"
	"github.com/gpuward/gpuward/internal/temporal/conn"
)

func doctorCommand() *cobra.Command {
	o := &operator{}
	return o.flags(&cobra.Command{
		Use: "doctor", Short: "Check the connections, permissions and agents, and what else in the cluster must know of gpuward", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d := &doctor.Doctor{KubeErr: o.connect(), Namespace: o.namespace, TemporalNamespace: conn.Namespace()}
			if d.KubeErr == nil {
				d.Kube = o.kube
			}
			d.Temporal, d.TemporalErr = o.dialTemporal(cmd.Context())
			if d.TemporalErr == nil {
				defer d.Temporal.Close()
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), 4*o.requestTimeout)
			defer cancel()
			report := d.Examine(ctx)
			if err := o.output.print(cmd.OutOrStdout(), report, func(p *page) { printChecks(p, report) }); err != nil || !report.Failed() {
				return err
			}
			return errors.New("a check has failed")
		},
	})
}

func printChecks(p *page, report doctor.Report) {
	const shown = 5
	p.row("CHECK", "RESULT", "PROBLEM")
	for _, check := range report.Checks {
		problems := check.Problems
		if len(problems) == 0 {
			problems = []string{""}
		} else if len(problems) > shown && !p.wide {
			problems = append(problems[:shown:shown], fmt.Sprintf("and %d more, which -o wide prints", len(problems)-shown))
		}
		for _, problem := range problems {
			p.row(check.Name, string(check.Result), problem)
		}
	}
}
