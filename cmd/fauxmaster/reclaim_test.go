package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"borgcell/cmd/internal/exit"
)

func runReclaim(args ...string) (string, error) {
	var out strings.Builder
	command := reclaimCommand()
	command.SilenceErrors, command.SilenceUsage = true, true
	command.SetOut(&out)
	command.SetArgs(args)
	err := command.Execute()
	return out.String(), err
}

func TestReclaimPrintsATableOrJSON(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vms.csv")
	if err := os.WriteFile(path, []byte("1,0,1,100,25,25,100,50\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string]string{
		"--policy foresight -o json": `{"cpu":{"reclaimed":0.75,"violations":0},"ram":{"reclaimed":0.5,"violations":0}}` + "\n",
		"": "RESOURCE  RECLAIMED  VIOLATIONS\n" +
			"cpu           0.000      0.000%\n" +
			"ram           0.000      0.000%\n",
	} {
		if got, err := runReclaim(append(strings.Fields(flags), "--trace", "bitbrains:"+path)...); got != want || err != nil {
			t.Errorf("%q gave %v and\n%s", flags, err, got)
		}
	}
}

func TestReclaimListsTheChoicesAfterAWrongOne(t *testing.T) {
	for flags, want := range map[string]string{
		"--trace vms.csv":                    "bitbrains, google2011-usage",
		"--trace bitbrains:":                 "FORMAT:FILE",
		"--trace bitbrains:x --policy guess": "days-peak, default, fixed-margins, foresight",
		"--trace bitbrains:x -o yaml":        "json, text",
	} {
		if _, err := runReclaim(strings.Fields(flags)...); exit.Code(err) != exit.Usage || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", flags, err, want)
		}
	}
}
