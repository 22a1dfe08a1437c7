// Command fauxmaster tries a cell out with simulated machines.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// failure is an error that came after the command line had been understood.
type failure struct{ error }

func main() {
	root := &cobra.Command{
		Use:           "fauxmaster",
		Short:         "Try a cell out with simulated machines",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(machinesCommand())
	command, err := root.ExecuteC()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "fauxmaster:", err)
	if _, understood := errors.AsType[failure](err); understood {
		os.Exit(1)
	}
	fmt.Fprintf(os.Stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	os.Exit(2)
}
