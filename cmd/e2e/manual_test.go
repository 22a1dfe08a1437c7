//go:build linux

package e2e_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fencedBlock = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	codeSpan    = regexp.MustCompile("`([^`]+)`")
	logMessage  = regexp.MustCompile(" logs\\s`[^`]+`")
	// A table of verbs leaves the program's name out.
	verbTable = regexp.MustCompile(`(?m)^\| verb \|.*\n(?:\|.*\n)+`)
	verbRow   = regexp.MustCompile("(?m)^\\| `(?:borgcfg )?([^`]+)`")
	// Quoted text is an argument, unless a command is substituted in it.
	shellData  = regexp.MustCompile(`'[^'\n]*'|"(?:[^"$\n]|\$[^("\n])*"|(?m:(?:^| )#.*)`)
	commandEnd = regexp.MustCompile(`[\n;&()]| \\?\| `)
	ourCommand = regexp.MustCompile(`^\s*(?:(?:\$|sudo|time|until|while|if|do|then|exec|ssh \S+|go run|\w+=\S*) +)*(?:\S*/)?(borgcfg|borgmaster|borglet|fauxmaster|borgbench)( .*)`)
	verbWord   = regexp.MustCompile(`^[a-z][a-z-]*$`)
	flagShown  = regexp.MustCompile(`[ \[{|](--[a-z][a-z0-9-]*|-[a-z]\b)`)
	flagHelped = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`)

	markdownLink    = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	markdownHeading = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor     = regexp.MustCompile(`[^\pL\pN_ -]`)
)

// manualPages returns the text of the README and of every page of the manual, by path.
func manualPages(t *testing.T) map[string]string {
	pages := map[string]string{}
	read := func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".md" {
			var text []byte
			text, err = os.ReadFile(filepath.Join(sourceRoot, path))
			pages[path] = string(text)
		}
		return err
	}
	for _, root := range []string{"README.md", "docs"} {
		if err := fs.WalkDir(os.DirFS(sourceRoot), root, read); err != nil {
			t.Fatal(err)
		}
	}
	return pages
}

// commandsShown returns each command of ours in a page's shell blocks, code spans and tables of verbs, starting with its program.
func commandsShown(page string) (commands []string) {
	var scripts []string
	for _, block := range fencedBlock.FindAllStringSubmatch(page, -1) {
		if block[1] == "sh" || block[1] == "" {
			scripts = append(scripts, strings.ReplaceAll(block[2], "\\\n", " "))
		}
	}
	prose := logMessage.ReplaceAllString(fencedBlock.ReplaceAllString(page, ""), "")
	for _, span := range codeSpan.FindAllStringSubmatch(prose, -1) {
		scripts = append(scripts, strings.ReplaceAll(span[1], "\n", " "))
	}
	for _, row := range verbRow.FindAllStringSubmatch(strings.Join(verbTable.FindAllString(prose, -1), ""), -1) {
		scripts = append(scripts, "borgcfg "+row[1])
	}
	for _, script := range scripts {
		for _, part := range commandEnd.Split(shellData.ReplaceAllString(script, "TEXT"), -1) {
			if found := ourCommand.FindStringSubmatch(part); found != nil {
				own, _, _ := strings.Cut(found[1]+found[2], " -- ")
				commands = append(commands, own)
			}
		}
	}
	return commands
}

// helpTexts asks the programs once for each verb.
type helpTexts struct {
	*rig
	known map[string]string
}

// of returns "" for words that the program refuses.
func (h helpTexts) of(words []string) string {
	key := strings.Join(words, " ")
	if _, asked := h.known[key]; !asked {
		help, _ := h.Command(words[0], slices.Concat(words[1:], []string{"--help"})...).Output()
		h.known[key] = string(help)
	}
	return h.known[key]
}

// unknownWord returns the first verb or flag of a command that its program does not have, or "".
func (h helpTexts) unknownWord(command string) string {
	words := strings.Fields(command)
	help := h.of(words[:1])
	for i := 1; i < len(words) && strings.Contains(help, "[command] --help") && verbWord.MatchString(words[i]); i++ {
		outer := help
		if help = h.of(words[:i+1]); help == "" || help == outer {
			return words[i]
		}
	}
	var flags []string
	for _, found := range flagHelped.FindAllStringSubmatch(help, -1) {
		flags = append(flags, found[1:]...)
	}
	for _, found := range flagShown.FindAllStringSubmatch(command, -1) {
		if !slices.Contains(flags, found[1]) {
			return found[1]
		}
	}
	return ""
}

func TestTheManualShowsOnlyVerbsAndFlagsThatExist(t *testing.T) {
	t.Parallel()
	help := helpTexts{newRig(t), map[string]string{}}

	const planted = "`borgcfg upp x` and `borgcfg get jobz`\n```sh\nT=\"$(borglet serve --dri x)\" # borgcfg no\nborgcfg run --cpu 1 -- ls -l | bin/borgcfg logs -x web\n```\n" +
		"| verb | does |\n|---|---|\n| `top [--srot ram]` | |\n"
	var found []string
	for _, command := range commandsShown(planted) {
		found = append(found, help.unknownWord(command))
	}
	if want := []string{"--dri", "", "-x", "upp", "jobz", "--srot"}; !slices.Equal(found, want) {
		t.Fatalf("in a page of planted mistakes it found %q, not %q", found, want)
	}

	checked := 0
	for path, page := range manualPages(t) {
		for _, command := range commandsShown(page) {
			checked++
			if word := help.unknownWord(command); word != "" {
				t.Errorf("%s shows `%s`, and there is no %s", path, command, word)
			}
		}
	}
	t.Logf("checked %d commands", checked)
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	pages, anchors := manualPages(t), map[string]bool{}
	for path, page := range pages {
		pages[path] = fencedBlock.ReplaceAllString(page, "")
		for _, heading := range markdownHeading.FindAllStringSubmatch(pages[path], -1) {
			anchors[path+"#"+strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-")] = true
		}
	}
	for path, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(page, ""), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			switch _, err := os.Stat(filepath.Join(sourceRoot, target)); {
			case strings.Contains(file, "://"):
			case err != nil:
				t.Errorf("%s links to %s, which is not there", path, link[1])
			case anchor != "" && !anchors[target+"#"+anchor]:
				t.Errorf("%s links to %s, and that page has no such heading", path, link[1])
			}
		}
	}
}
