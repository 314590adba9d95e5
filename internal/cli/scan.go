package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuward/gpuward/internal/cli/scan"
	"github.com/gpuward/gpuward/internal/host/hostfs"
	"github.com/gpuward/gpuward/internal/text"
)

// scanError gives scan its exit status. Even a misspelt flag must not end with 1, which means a fault.
type scanError struct {
	status  int
	message string
}

func (e scanError) Error() string { return e.message }
func (e scanError) ExitCode() int { return e.status }

const scanNeedsAction, scanCannotTell = 1, 2

func cannotScan(_ *cobra.Command, err error) error { return scanError{scanCannotTell, err.Error()} }

type scanOptions struct {
	log, root          string
	output             format
	timeout, sustained time.Duration
}

func scanCommand() *cobra.Command {
	var o scanOptions
	cmd := &cobra.Command{
		Use:   "scan",
		Short: "Look for hardware faults on this machine or in a saved kernel log",
		Long: "Look for hardware faults on this machine or in a saved kernel log. It needs no cluster, and changes nothing.\n" +
			"It exits with 0 when nothing needs action, 1 when something does, and 2 when it cannot tell.",
		Example: "  sudo gpuward scan\n  gpuward scan --log kern.log.gz -o json\n  journalctl -k -b -1 | gpuward scan --log -",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.validate(cmd, args); err != nil {
				return cannotScan(cmd, err)
			}
			return o.run(cmd)
		},
	}
	cmd.SetFlagErrorFunc(cannotScan)
	flags := cmd.Flags()
	flags.StringVar(&o.log, "log", "", "read this saved log instead of the machine; - is standard input")
	o.output.flag(cmd)
	flags.StringVar(&o.root, "host-root", "/", "folder where the machine's root is mounted")
	spanFlag(flags, &o.timeout, "timeout", 30*time.Second, "deadline of a look through NVML")
	spanFlag(flags, &o.sustained, "sustained", 10*time.Second, "how long a slowdown or a link's problem must last to count")
	return cmd
}

func (o scanOptions) validate(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) > 0:
		return fmt.Errorf("scan takes no arguments: to read a saved log, use --log %s", args[0])

	case cmd.Flags().Changed("log") && o.log == "":
		return errors.New("--log needs a file, or - for standard input")
	case o.log != "" && cmd.Flags().Changed("host-root"):
		return errors.New("--log reads a saved log and --host-root a machine: give only one")
	case o.root == "":
		return errors.New("--host-root must name a folder")
	case o.timeout <= 0 || o.sustained < 0:
		return errors.New("--timeout must be above zero, and --sustained not below")
	}
	return nil
}

func (o scanOptions) run(cmd *cobra.Command) error {
	report := o.scan(cmd)
	show := printScan
	switch o.output {
	case formatJSON:
		show = printScanJSON
	case formatYAML:
		show = func(out io.Writer, report scan.Report) error { return o.output.print(out, report, nil) }
	default:
	}
	if err := show(cmd.OutOrStdout(), report); err != nil {
		return cannotScan(cmd, err)
	}
	for _, note := range report.Notes {
		fmt.Fprintln(cmd.ErrOrStderr(), "gpuward: note:", note)
	}
	for _, reason := range report.Unknown {
		fmt.Fprintln(cmd.ErrOrStderr(), "gpuward:", reason)
	}
	switch {
	case report.NeedsAction():
		return scanError{status: scanNeedsAction}
	case len(report.Unknown) > 0:
		return scanError{status: scanCannotTell}
	}
	return nil
}

func (o scanOptions) scan(cmd *cobra.Command) scan.Report {
	switch o.log {
	case "":
		return scan.Machine{Root: hostfs.Root(o.root), Timeout: o.timeout, Sustained: o.sustained}.Scan(cmd.Context())
	case "-":
		return scan.Log("standard input", cmd.InOrStdin())
	}
	file, err := os.Open(o.log)
	if err != nil {
		return scan.Report{Findings: []scan.Finding{}, Unknown: []string{"cannot read --log: " + err.Error()}}
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode()&os.ModeDevice != 0 {
		return scan.Report{Findings: []scan.Finding{}, Unknown: []string{o.log + " is a device, not a saved log: leave --log out to scan this machine"}}
	}
	return scan.Log(o.log, file)
}

func printScanJSON(out io.Writer, report scan.Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(report)
}

func printScan(out io.Writer, report scan.Report) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(report.GPUs) > 0 {
		fmt.Fprintf(table, "GPUs: %d x %s, driver %s\n", len(report.GPUs), text.Line(report.GPUs[0].Model, 96), text.Line(report.DriverVersion, 64))
	}
	if report.RDMAPorts > 0 {
		fmt.Fprintf(table, "RDMA ports: %d active\n", report.RDMAPorts)
	}
	if len(report.Findings) > 0 {
		fmt.Fprintln(table, "DEVICE\tCODE\tDETAIL\tACTION\tWHEN\tINCIDENTS\tLINE\tMESSAGE")
	}
	count := func(n int) string {
		if n == 0 {
			return "-"
		}
		return strconv.Itoa(n)
	}
	for _, f := range report.Findings {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", cmp.Or(f.Device, "-"), f.Code, cmp.Or(f.Detail, "-"), f.Action,
			cmp.Or(f.Urgency, "-"), count(f.Incidents), count(f.Line), text.Line(f.Message, 120))
	}
	switch {
	case report.NeedsAction():
	case len(report.Unknown) > 0:
		fmt.Fprintln(table, "Cannot tell whether anything needs action.")
	default:
		fmt.Fprintln(table, "Nothing needs action.")
	}
	return table.Flush()
}
