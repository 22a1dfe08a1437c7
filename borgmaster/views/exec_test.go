package views

import (
	"testing"

	"borgcell/cell/api"
)

func TestAnExecEventHoldsNoArguments(t *testing.T) {
	for want, argv := range map[string][]string{
		`ran "mysql" with 1 argument`:        {"mysql", "-psesame"},
		`ran "mysql ..."`:                    {"mysql -psesame"},
		`ran "PASSWORD=..." with 1 argument`: {"PASSWORD=sesame", "psql"},
	} {
		if got := Exec(&api.ExecStart{Argv: argv}); got != want {
			t.Errorf("%q is described as %s, want %s", argv, got, want)
		}
	}
}
