//go:build nodemo

package cli

import "github.com/spf13/cobra"

// The image is built so: simulators and a program that downloads others do not belong in a privileged pod.
func demoCommands() []*cobra.Command { return nil }
