// Command get prints the path of each tool that it is given by name, and installs those that are missing.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/gpuward/gpuward/dev/internal/tools"
)

func main() {
	names := os.Args[1:]
	if len(names) == 0 {
		fmt.Fprintln(os.Stderr, "usage: get TOOL...")
		os.Exit(2)
	}
	paths, err := tools.Find(context.Background(), os.Stderr, names...)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	for _, name := range names {
		fmt.Println(paths[name])
	}
}
