package cmd_test

import (
	"errors"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"borgcell/cell"
	"borgcell/cmd/internal/checkout"
)

// constantsIn loads just enough of our packages to know their constants, exported or not.
type constantsIn struct {
	root   string
	loaded map[string]*types.Package
}

const timeUnits = "package time; const (Millisecond = 1e6; Second = 1e9; Minute = 60e9; Hour = 3600e9)"

func (c constantsIn) Import(path string) (*types.Package, error) {
	if c.loaded[path] != nil {
		return c.loaded[path], nil
	}
	positions := token.NewFileSet()
	var files []*ast.File
	add := func(name string, source any) {
		if file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution); err == nil {
			files = append(files, file)
		}
	}
	if dir, ours := strings.CutPrefix(path, module); ours {
		names, _ := filepath.Glob(filepath.Join(c.root, dir, "*.go")) // The pattern is well formed.
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") && !strings.HasSuffix(name, ".pb.go") {
				add(name, nil)
			}
		}
	} else if path == "time" {
		add(path, timeUnits)
	} else {
		return nil, errors.ErrUnsupported
	}
	c.loaded[path], _ = (&types.Config{Importer: c, IgnoreFuncBodies: true, Error: func(error) {}}).Check(path, positions, files, nil) // Most else is unresolved.
	return c.loaded[path], nil
}

var (
	limitRow    = regexp.MustCompile(`(?m)^\| (.*?) \| (.*?) \|(?: <!-- (.*) -->)?$`)
	limitNumber = regexp.MustCompile(`\d+(?:,\d{3})*\w*`)
)

func TestThePageOfLimitsStatesTheConstants(t *testing.T) {
	t.Parallel()
	root, err := checkout.Root()
	if err != nil {
		t.Fatal(err)
	}
	page, err := os.ReadFile(filepath.Join(root, "docs", "limits.md"))
	rows := limitRow.FindAllStringSubmatch(string(page), -1)
	if err != nil || len(rows) == 0 {
		t.Fatal("no rows: ", err)
	}
	source := constantsIn{root, map[string]*types.Package{}}
	for _, row := range rows {
		numbers, names := limitNumber.FindAllString(row[2], -1), strings.Fields(row[3])
		if len(numbers) != len(names) {
			t.Errorf("%s: the numbers %v are not one each for the constants %v", row[1], numbers, names)
			continue
		}
		var in *types.Package
		for i, name := range names {
			if dir, bare, qualified := strings.Cut(name, "."); qualified {
				in, _ = source.Import(module + dir)
				name = bare
			}
			declared, ok := in.Scope().Lookup(name).(*types.Const)
			if !ok {
				t.Errorf("%s: %s has no constant %s", row[1], in.Path(), name)
				continue
			}
			value, _ := constant.Int64Val(constant.ToInt(declared.Val()))
			if stated := numbers[i]; strings.ReplaceAll(stated, ",", "") != strconv.FormatInt(value, 10) && stated != cell.FormatSize(value) && stated != cell.FormatDuration(time.Duration(value)) {
				t.Errorf("%s: the page says %s, and %s is %d", row[1], stated, name, value)
			}
		}
	}
}
