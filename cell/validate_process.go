package cell

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Linux refuses to execute a program with a longer argument or variable.
	maxArgumentSize = 128*KiB - 1
	maxArguments    = 32_768
	maxVariables    = 4096
	maxFiles        = 1024
	maxPackages     = 64
	maxPathLength   = 1024
	maxFileName     = 255
	reservedPrefix  = "BORG_"
)

var digestPattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// CheckDigest checks the digest of a package, which is then safe to use as a file's name.
func CheckDigest(digest string) error {
	if !digestPattern.MatchString(digest) {
		return fmt.Errorf("%s is not a package's digest: that is 64 lower-case hex digits", quote(digest))
	}
	return nil
}

// CheckArgv checks a command that is run as it is, with nothing expanded.
func CheckArgv(argv []string) error {
	switch {
	case len(argv) == 0 || argv[0] == "":
		return errors.New("the program's name is empty")
	case len(argv) > maxArguments:
		return fmt.Errorf("%d arguments are over the limit of %d", len(argv), maxArguments)
	}
	for _, argument := range argv {
		if int64(len(argument)) > maxArgumentSize || strings.Contains(argument, placeholderMark) || !utf8.ValidString(argument) {
			return fmt.Errorf("%s cannot be an argument: one is UTF-8 of under 128KiB, with no NUL", quote(argument))
		}
	}
	return nil
}

func (v *validator) command() {
	switch s := v.spec; {
	case s.Shell != "" && len(s.Argv) > 0:
		v.fail("command", "", "give shell or argv, not both")
	case s.Image != nil && s.Shell == "" && len(s.Argv) == 0: // The image has one.
	case len(s.Argv) == 0 && strings.TrimSpace(s.Shell) == "":
		v.fail("command", "", "a job needs a command: a string to run in sh, or a list of a program and its arguments")
	case len(s.Argv) == 0:
		v.argument("command", "", s.Shell)
	case s.Argv[0] == "":
		v.fail("command", "", "the program's name is empty")
	case v.atMost("command", len(s.Argv), maxArguments):
		for _, argument := range s.Argv {
			v.argument("command", argument, argument)
		}
	}
}

func (v *validator) environment() {
	if !v.atMost("env", len(v.spec.Env), maxVariables) {
		return
	}
	for _, name := range sortedKeys(v.spec.Env) {
		switch {
		case CheckKey("a variable", name) != nil:
			v.fail("env", name, "%v", CheckKey("a variable", name))
		case strings.HasPrefix(name, reservedPrefix):
			v.fail("env", name, "%s is reserved: the cell sets the variables that start with %s", quote(name), reservedPrefix)
		default:
			v.argument("env", name, name+"="+v.spec.Env[name])
		}
	}
}

// argument checks a string that is expanded and then handed to the kernel.
func (v *validator) argument(field, element, text string) {
	if int64(len(text)) > maxArgumentSize {
		v.fail(field, element, "%s is over the 128KiB that Linux allows an argument or variable: put it in files", quote(text))
		return
	}
	v.expandable(field, element, text)
}

// expandable checks text that may hold placeholders.
func (v *validator) expandable(field, element, text string) {
	if !v.validText(field, element, text) {
		return
	}
	if field != "templates" && strings.Contains(text, placeholderMark+ListPlaceholder) {
		v.fail(field, element, "addresses() works only in templates")
		return
	}
	if (v.spec.ForEach == nil || field != "command" && field != "env") && strings.Contains(text, Placeholder(LineVariable)) {
		v.fail(field, element, "line() works only in the command and env of a job with for_each")
		return
	}
	stray := strings.Count(text, placeholderMark)%2 != 0
	var unknownPorts []string
	Expand(text, func(variable string) string {
		switch port, isPort := PortOfVariable(variable); {
		case variable == LineVariable, variable == IndexVariable:
		case !isPort:
			stray = true
		case !v.hasPort(variable) && !slices.Contains(unknownPorts, port):
			unknownPorts = append(unknownPorts, port)
		}
		return ""
	})
	if stray {
		v.fail(field, element, "%s holds a NUL character that is not part of port() or index()", quote(text))
		return
	}
	for _, port := range unknownPorts {
		v.fail(field, port, "port(%s) is not one of the job's ports: add it to ports", quote(port))
	}
}

func (v *validator) hasPort(variable string) bool {
	// More ports than the limit are refused anyway, and must not make this slow.
	return len(v.spec.Ports) > maxPorts ||
		slices.ContainsFunc(v.spec.Ports, func(port *Port) bool { return PortVariable(port.GetName()) == variable })
}

// PortOfVariable undoes PortVariable.
func PortOfVariable(variable string) (port string, ok bool) {
	name, ok := strings.CutPrefix(variable, PortVariable(""))
	return strings.ToLower(strings.ReplaceAll(name, "_", "-")), ok
}

// folder checks what is put in a task's folder: its packages and files.
func (v *validator) folder() {
	packagesFit := v.atMost("packages", len(v.spec.Packages), maxPackages)
	if filesFit := v.atMost("files", len(v.spec.Files), maxFiles); !filesFit || !packagesFit {
		return
	}
	packages := map[string]bool{}
	for _, pkg := range v.spec.Packages {
		switch name := pkg.GetName(); {
		case !isLocalPath(name) || strings.Contains(name, "/"):
			v.fail("packages", name, "%s cannot be the name of a file or folder in the task's folder", quote(name))
		case packages[name]:
			v.fail("packages", name, "two packages would both be %s in the task's folder", quote(name))
		}
		packages[pkg.GetName()] = true
		if err := CheckDigest(pkg.GetDigest()); err != nil {
			v.fail("packages", pkg.GetName(), "%v", err)
		}
	}
	for _, name := range sortedKeys(v.spec.Files) {
		if !isLocalPath(name) {
			v.fail("files", name, `%s is not a path inside the task's folder: write one such as "conf/app.ini", with no "." or ".."`, quote(name))
			continue
		}
		if top, _, _ := strings.Cut(name, "/"); packages[top] {
			v.fail("files", name, "%s collides with the package %s", quote(name), quote(top))
		}
		for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
			if _, isFile := v.spec.Files[parent]; isFile {
				v.fail("files", name, "%s needs a folder where there is the file %s", quote(name), quote(parent))
				break
			}
		}
		v.plainText("files", name, v.spec.Files[name])
	}
}

func isLocalPath(name string) bool {
	return name != "." && len(name) <= maxPathLength && fs.ValidPath(name) && !strings.ContainsFunc(name, unicode.IsControl) &&
		!slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return len(part) > maxFileName })
}
