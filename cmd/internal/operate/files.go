package operate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"borgcell/cell/jobfile"
	"borgcell/cmd/internal/console"
	"borgcell/constraints"
)

// Load reads job files, "-" being standard input. Its error holds the problems of all of them.
func Load(c *console.Console, vars map[string]string, paths ...string) ([]*jobfile.File, error) {
	options := jobfile.Options{
		Vars: vars, CheckCEL: constraints.Check,
		Print: func(message string) { c.Say("%s", message) }, Warn: func(warning jobfile.Problem) { c.Say("%s", warning) },
	}
	var files []*jobfile.File
	var problems jobfile.Problems
	for _, path := range paths {
		file, err := load(path, options)
		if found, ok := errors.AsType[jobfile.Problems](err); ok {
			problems = append(problems, found...)
		}
		files = append(files, file)
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return files, nil
}

// AddPair takes in the value of a flag such as --var.
func AddPair(pairs map[string]string, text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write KEY=VALUE")
	}
	if _, repeated := pairs[key]; repeated {
		return fmt.Errorf("%s is given twice", key)
	}
	pairs[key] = value
	return nil
}

func load(path string, options jobfile.Options) (*jobfile.File, error) {
	if path == "-" {
		return jobfile.Read("<stdin>", os.Stdin, options)
	}
	return jobfile.Load(path, options)
}

// source names a file across submissions, so that the master can tell which jobs it no longer defines.
func source(file *jobfile.File) (string, error) {
	// A pipe such as /dev/fd/63 holds another file each time.
	if info, err := os.Stat(file.Path); err != nil || !info.Mode().IsRegular() || file.Path == "/dev/stdin" {
		return "", nil //nolint:nilerr // Such a file has no name, which is not an error.
	}
	path, err := filepath.Abs(file.Path)
	if err != nil {
		return "", err
	}
	host, err := os.Hostname()
	return host + ":" + path, err
}
