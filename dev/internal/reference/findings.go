package main

import (
	"fmt"
	"strings"

	"github.com/gpuward/gpuward/internal/finding"
)

const findingsPreface = `# Findings

` + "`make generate`" + ` writes this page from the declarations in ` + "`internal/finding`" + `.

A finding is something wrong that the agent or a [scan](scan.md) has seen. It has a code, sometimes a detail, and the PCI
address of its device where that is known. [GPUs](gpus.md) and [Hardware](hardware.md) say how each is found.

The action is the mildest repair that can cure the fault. "When" says whether running jobs may finish first. Hard
evidence quarantines a node even when many nodes fault at once. A row with a detail wins over the same code's row
without one. A pool can [override](faults.md) any row. The actions for Xids follow NVIDIA's Xid catalog of October 2025,
simplified for 45, 48, 74, 144 to 150 and 159. The catalog names no action from 162 on, so those follow the driver's source.
`

// findingsPage has one table for each source.
func findingsPage() string {
	var page strings.Builder
	page.WriteString(findingsPreface)
	for i, row := range finding.Table {
		if i == 0 || row.Source != finding.Table[i-1].Source {
			heading := "NVIDIA's GPUs and switches"
			if row.Source != "" {
				heading = fmt.Sprintf("The source `%s`", row.Source)
			}
			fmt.Fprintf(&page, "\n## %s\n\n| Code | Detail | Action | When | Hard | Meaning |\n|---|---|---|---|---|---|\n", heading)
		}
		when, hard := string(row.Urgency), ""
		if row.Action == finding.None {
			when = ""
		}
		if row.BypassesBreaker {
			hard = "yes"
		}
		fmt.Fprintf(&page, "| `%s` | %s | %s | %s | %s | %s |\n", strings.Join(row.Codes, "`, `"), row.Detail, row.Action, when, hard, row.Meaning)
	}
	return page.String()
}
