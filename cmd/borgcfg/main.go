// Borgcfg submits jobs to a cell and looks at them.
package main

import (
	"os"

	"borgcell/cmd/borgcfg/internal/verbs"
)

func main() { os.Exit(verbs.Main()) }
