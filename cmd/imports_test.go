// Package cmd_test holds the rules of the repository's layout, which docs/architecture.md explains.
package cmd_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"borgcell/cmd/internal/checkout"
)

const module = "borgcell/"

// A layer is a top-level folder. Its packages and their tests import only each other and what it lists.
type layer struct {
	mayImport []string
	because   string
}

var layers = map[string]layer{
	"cell":        {nil, "it is the vocabulary that every other part shares"},
	"constraints": {[]string{"cell"}, "borgcfg checks expressions with no cell at hand"},
	"quota":       {[]string{"cell"}, "it is arithmetic that the state machine and the schedulers both call"},
	"allocs":      {[]string{"cell"}, "it is arithmetic that the state machine and the schedulers both call"},
	"state":       {[]string{"cell", "constraints", "quota", "allocs"}, "it holds records and invariants, and no policy"},
	"schedulers":  {[]string{"cell", "constraints", "quota", "allocs", "state"}, "a scheduler reads a copy and claims, inside a master or outside one"},
	"borgmaster":  {[]string{"cell", "constraints", "quota", "allocs", "state", "schedulers"}, "it knows machines only through the protocol"},
	"borglet":     {[]string{"cell"}, "it knows masters only through the protocol, so either can be upgraded alone"},
	"cmd":         {[]string{"cell", "constraints", "quota", "allocs", "state", "schedulers", "borgmaster", "borglet"}, "examples are for reading"},
	"docs":        {[]string{"cell", "state", "schedulers"}, "an example may use only what any outside scheduler can"},
}

var databases = []string{"go.etcd.io/", "github.com/cockroachdb/pebble"}

// withoutDatabases says why each of these packages, where it exists, links none of them.
var withoutDatabases = map[string]string{
	"state":              "the state machine does no I/O",
	"quota":              "the state machine calls it",
	"allocs":             "the state machine calls it",
	"schedulers":         "simulations run them with no store",
	"borgmaster/control": "simulations run it with no store",
	"borgmaster/backup":  "simulations and borgcfg read backups",
	"borglet/reclaim":    "simulations replay traces through it",
	"cmd/borgcfg":        "it must start at once",
}

type listedPackage struct {
	ImportPath                               string
	Imports, TestImports, XTestImports, Deps []string
}

// listPackages lists for Linux wherever it runs, since only there are all the files built.
var listPackages = sync.OnceValues(func() ([]listedPackage, error) {
	root, err := checkout.Root()
	if err == nil {
		err = checkout.Track(root)
	}
	if err != nil {
		return nil, err
	}
	list := exec.Command("go", "list", "-json=ImportPath,Imports,TestImports,XTestImports,Deps", "./...")
	list.Dir, list.Env, list.Stderr = root, append(os.Environ(), "GOOS=linux"), os.Stderr
	output, err := list.Output()
	var packages []listedPackage
	for decoder := json.NewDecoder(bytes.NewReader(output)); err == nil && decoder.More(); {
		var p listedPackage
		err = decoder.Decode(&p)
		packages = append(packages, p)
	}
	return packages, err
})

func ourPackages(t *testing.T) []listedPackage {
	t.Helper()
	packages, err := listPackages()
	if err != nil || len(packages) == 0 {
		t.Fatalf("go list found %d packages: %v", len(packages), err)
	}
	return packages
}

func layerOf(importPath string) (name string, ours bool) {
	path, ours := strings.CutPrefix(importPath, module)
	name, _, _ = strings.Cut(path, "/")
	return name, ours
}

func TestPackagesImportOnlyTheLayersBelowThem(t *testing.T) {
	for _, p := range ourPackages(t) {
		from, _ := layerOf(p.ImportPath)
		for _, imported := range slices.Concat(p.Imports, p.TestImports, p.XTestImports) {
			if to, ours := layerOf(imported); ours && to != from && !slices.Contains(layers[from].mayImport, to) {
				t.Errorf("%s imports %s, but %s may not import %s: %s", p.ImportPath, imported, from, to, layers[from].because)
			}
		}
	}
}

func TestPureCodeAndBorgcfgLinkNoDatabase(t *testing.T) {
	for _, p := range ourPackages(t) {
		because, banned := withoutDatabases[strings.TrimPrefix(p.ImportPath, module)]
		for _, database := range databases {
			found := slices.IndexFunc(p.Deps, func(dep string) bool { return strings.HasPrefix(dep, database) })
			switch {
			case banned && found >= 0:
				t.Errorf("%s links %s, and must not: %s", p.ImportPath, p.Deps[found], because)
			case p.ImportPath == module+"borgmaster" && found < 0:
				t.Errorf("not even the master links %s, so the ban on it is out of date", database)
			}
		}
	}
}

func TestEveryTopLevelFolderIsALayer(t *testing.T) {
	root, err := checkout.Root()
	if err != nil {
		t.Fatal(err)
	}
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		name := entry.Name()
		// The manual has people build into bin, also from an archive, where git cannot say what is ignored.
		if _, known := layers[name]; known || !entry.IsDir() || strings.HasPrefix(name, ".") || name == "bin" {
			continue
		}
		if ignored := exec.Command("git", "-C", root, "check-ignore", "--quiet", name).Run() == nil; !ignored {
			t.Errorf("%s is not a layer: put it inside the one whose job it shares", name)
		}
	}
}
