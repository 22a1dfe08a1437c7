package prose

import (
	"fmt"
	"strings"
)

// Some lists up to most of the names, and counts the rest of total, as in "a, b and 3 more".
func Some(names []string, most, total int) string {
	shown := names[:min(len(names), most)]
	text := strings.Join(shown, ", ")
	if rest := total - len(shown); rest > 0 && text != "" {
		text += fmt.Sprintf(" and %d more", rest)
	}
	return text
}
