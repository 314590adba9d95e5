// Command gpuward keeps the GPU nodes of a Kubernetes cluster fit for work.
package main

import (
	"os"

	"github.com/gpuward/gpuward/internal/cli"
)

func main() { os.Exit(cli.Main()) }
