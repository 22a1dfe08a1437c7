package main

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"borgcell/cmd/internal/exit"
)

// outputs write a result, or the text that was made of it.
var outputs = map[string]func(out io.Writer, result any, text string) error{
	"json": func(out io.Writer, result any, _ string) error { return json.NewEncoder(out).Encode(result) },
	"text": func(out io.Writer, _ any, text string) error {
		_, err := io.WriteString(out, text)
		return err
	},
}

func outputFlag(command *cobra.Command, output *string) {
	command.Flags().StringVarP(output, "output", "o", "text", "the `FORMAT` of the output: "+names(outputs))
}

func names[V any](choices map[string]V) string {
	return strings.Join(slices.Sorted(maps.Keys(choices)), ", ")
}

func checkChoice[V any](flag, choice string, choices map[string]V) error {
	if _, known := choices[choice]; !known {
		return exit.Errorf(exit.Usage, "--%s: %q is not one of %s", flag, choice, names(choices))
	}
	return nil
}
