package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/status"
)

type evidenceOptions struct {
	operator
	bundle, incident string
	collect          bool
}

func evidenceCommand() *cobra.Command {
	o := &evidenceOptions{}
	cmd := &cobra.Command{
		Use: "evidence NODE", Short: "Print what was saved of a node's faults, or pack it for a vendor's ticket",
		Args: cobra.ExactArgs(1), ValidArgsFunction: o.completing(status.NodeNames),
	}
	cmd.Flags().StringVar(&o.bundle, "bundle", "", "write a tar.gz to this file")
	cmd.Flags().StringVar(&o.incident, "incident", "", "the incident that the bundle is about, in place of the latest")
	cmd.Flags().BoolVar(&o.collect, "collect", false,
		"add fresh readings and the output of the agent's evidence command; needs the right to exec in its pod")
	return o.command(cmd, func(ctx context.Context, names []string) error {
		if o.bundle == "" && (o.collect || o.incident != "") {
			return errors.New("--collect and --incident need --bundle FILE")
		}
		dossier, err := status.LoadDossier(ctx, o.kube, o.namespace, names[0])
		if err != nil {
			return err
		}
		if o.bundle != "" {
			return o.writeBundle(ctx, dossier)
		}
		return o.output.print(cmd.OutOrStdout(), dossier, func(p *page) { printDossier(p, dossier, o.namespace) })
	})
}

func printDossier(p *page, dossier status.Dossier, namespace string) {
	if len(dossier.Evidence) == 0 {
		p.line("Namespace %s has no evidence of node %s. It is saved when a fault quarantines a node that has an agent.", namespace, dossier.Node)
	} else if latest := dossier.Incident; latest != "" && dossier.Evidence[0].Incident != latest {
		p.line("The latest incident, %s, has no evidence. This is from an earlier one.", latest)
	}
	for i, e := range dossier.Evidence {
		if i > 0 && !p.wide {
			p.section(fmt.Sprintf("-o wide also prints the %d older ones.", len(dossier.Evidence)-1))
			return
		} else if i > 0 {
			p.section("---")
		}
		printEvidence(p, e)
	}
}

func printEvidence(p *page, e status.Evidence) {
	p.field("Incident", e.Incident)
	p.field("ConfigMap", e.ConfigMap)
	p.field("Collected", instant(e.CollectedAt))
	p.field("Boot", e.BootID)
	p.field("Kernel", e.Kernel)
	p.field("Driver", e.DriverVersion)
	for _, name := range slices.Sorted(maps.Keys(e.Machine)) {
		p.field(name, e.Machine[name])
	}
	for _, gap := range e.Gaps {
		p.field("Missing", gap)
	}
	if len(e.GPUs) > 0 {
		p.section("GPU", "ADDRESS", "SERIAL", "MODEL")
	}
	for _, gpu := range e.GPUs {
		p.row(gpu.UUID, gpu.Address, gpu.Serial, gpu.Model)
	}
	if len(e.Findings) > 0 {
		p.section("FINDING", "DEVICE", "SINCE", "MESSAGE")
	}
	for _, finding := range e.Findings {
		p.row(finding.Code, finding.Device, instant(finding.Since.Time), finding.Message)
	}
	if len(e.KernelLines) > 0 {
		p.section("KERNEL LOG")
	}
	for _, line := range e.KernelLines {
		p.row(line)
	}
	if len(e.Readings) > 0 {
		p.section("-o yaml also prints NVML's readings.")
	}
}
