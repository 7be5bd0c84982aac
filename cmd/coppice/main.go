// Coppice is a multi-tenant Kubernetes control plane.
package main

import (
	"os"

	"github.com/coppice-dev/coppice/internal/app/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
